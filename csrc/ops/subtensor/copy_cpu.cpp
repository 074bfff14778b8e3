// Take and set. They only move bytes, so one build serves every dtype.
#include "ops/subtensor/moves.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

void copy_piece(const Subtensor& problem, const Slice::Piece& piece, const Runs& runs) {
  const int64_t bytes = problem.element_bytes;
  copy_runs(static_cast<char*>(problem.target) + piece.to * bytes,
            static_cast<const char*>(problem.source) + piece.from * bytes, bytes, runs);
}

// Calls body(moves) with just the last move of each row in `owned`: walking backwards, the first.
template <class Body>
void for_last_moves(const Subtensor& problem, Owned owned, const Body& body) {
  std::vector<uint64_t> seen(ceil_div(owned.size(), 64));
  int64_t unseen = owned.size();
  Moves moves, last;
  for (int64_t end = problem.indices.count(); end > 0 && unseen > 0; end -= Indices::kBlock) {
    moves.read(problem, std::max<int64_t>(end - Indices::kBlock, 0), end, owned);
    int64_t kept = 0;
    for (int64_t k = moves.count; k-- > 0;) {
      const uint64_t row = moves.rows[k] - owned.begin, bit = uint64_t{1} << row % 64;
      last.rows[kept] = moves.rows[k];
      last.places[kept] = moves.places[k];
      kept += !(seen[row / 64] & bit);
      seen[row / 64] |= bit;
    }
    // Where repeats prevail, one of them is likely a crowded row. Reading can drop that one faster.
    if (2 * kept < moves.count) owned.except = moves.rows[0];
    last.count = kept;
    unseen -= kept;
    body(last);
  }
}

}  // namespace

void subtensor_take(const Subtensor& problem) {
  const int64_t count = problem.indices.count(), moves = problem.slice.piece_count() * count;
  const int64_t threads = cpu::threads_for(work_of(problem), kWorkPerThread);
  cpu::parallel_for(moves, ceil_div(moves, threads), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin / count; number * count < end; ++number) {
      const Slice::Piece piece = problem.slice.piece(number);
      const cpu::Range positions{std::max<int64_t>(begin - number * count, 0),
                                 std::min(end - number * count, count)};
      for_each_block(problem, positions, {{0, problem.indices.row_count}}, [&](const Moves& block) {
        copy_piece(problem, piece, block.out_of_rows(problem.row_stride, piece.run));
      });
    }
  });
}

void subtensor_take_last(const Subtensor& problem) {
  for_each_owner(problem, {}, [&](const Slice::Piece& piece, Owned owned) {
    for_last_moves(problem, owned, [&](const Moves& block) {
      copy_piece(problem, piece, block.out_of_rows(problem.row_stride, piece.run));
    });
  });
}

void subtensor_set(const Subtensor& problem) {
  const int64_t count = problem.indices.count();
  for_each_owner(problem, {}, [&](const Slice::Piece& piece, Owned owned) {
    const auto copy = [&](const Moves& block) {
      copy_piece(problem, piece, block.into_rows(problem.row_stride, piece.run));
    };
    // Skipping a move costs about as much as making a short one, and a bit has to be cleared for
    // every row first.
    const int64_t bytes = piece.run.size * problem.element_bytes;
    const bool repeats_abound = count > 8 * problem.indices.row_count;
    if (repeats_abound || (bytes > 32 && count > owned.size() / bytes)) {
      for_last_moves(problem, owned, copy);
    } else {
      for_each_block(problem, {0, count}, owned, copy);
    }
  });
}

}  // namespace torchops::TORCHOPS_TARGET
