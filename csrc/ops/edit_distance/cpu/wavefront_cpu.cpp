// A pattern of up to 64 tokens is one word. A longer one is cut into strips of a word per vector
// lane, and each lane runs one column behind the lane above it, whose carry it needs.
#include "core/interrupt.h"
#include "cpu/shuffle.h"
#include "cpu/threads.h"
#include "ops/edit_distance/cpu/symbols.h"
#include "ops/edit_distance/edit_distance.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

using Words = Vec<uint64_t>;
constexpr int kWordRows = 64, kWords = kLanes<uint64_t>, kStripRows = kWords * kWordRows;
static_assert(kWords <= Symbols::kMargin);

// Work is counted in steps from one column to the next.
constexpr int64_t kPairCost = 32, kWorkPerThread = 1 << 12, kWorkPerTask = 1 << 10;
constexpr int64_t kColumnsPerCheck = 1 << 12;

Tokens row(const TokenRows& rows, int64_t b) {
  const int64_t* tokens = rows.tokens + b * rows.stride;
  if (rows.lengths) return Tokens(tokens, rows.lengths[b]);
  int64_t length = 0;
  while (length + kWords <= rows.width && !any(load(tokens + length) >> 63)) length += kWords;
  while (length < rows.width && tokens[length] >= 0) ++length;
  return Tokens(tokens, length);
}

// How much D changes down the first `rows` rows of a word.
int64_t change_down(uint64_t rises, uint64_t falls, int64_t rows) {
  const uint64_t mask = rows >= kWordRows ? ~uint64_t{0} : (uint64_t{1} << rows) - 1;
  return std::popcount(rises & mask) - std::popcount(falls & mask);
}

// One thread's buffers, which serve one pair after another.
class Solver {
 public:
  int64_t distance(Tokens pattern, Tokens text) {
    if (pattern.size() > text.size()) std::swap(pattern, text);
    // Some cheapest alignment matches all of a common beginning, and of a common end.
    const auto head = std::ranges::mismatch(pattern, text).in1 - pattern.begin();
    const auto rest = pattern.rend() - head;
    const auto tail = std::mismatch(pattern.rbegin(), rest, text.rbegin()).first - pattern.rbegin();
    rows_ = pattern.size() - head - tail;
    columns_ = text.size() - head - tail;
    if (rows_ == 0) return columns_;

    symbols_.assign(pattern.subspan(head, rows_), text.subspan(head, columns_));
    const size_t table_size = symbols_.count() * (rows_ <= kWordRows ? 1 : kWords);
    if (matches_.size() < table_size) matches_.resize(table_size);
    if (rows_ <= kWordRows) return within_one_word();

    // A path that strays s diagonals beyond those of the two corners costs at least gap + 2 s
    // (Ukkonen). So any bound on the distance limits the band, and a narrow band gives a bound.
    const int64_t gap = columns_ - rows_, narrow = kWordRows + rows_ / 128;
    const bool worth_a_guess = 4 * (kStripRows + gap + 2 * narrow) < columns_;
    const int64_t bound = worth_a_guess ? within_band(narrow) : columns_;
    const int64_t stray = (bound - gap) / 2;
    return worth_a_guess && stray <= narrow ? bound : within_band(stray);
  }

 private:
  int64_t within_one_word() {
    const uint32_t *pattern = symbols_.pattern(), *text = symbols_.text();
    const int64_t rows = rows_, columns = columns_;
    uint64_t* matches = matches_.data();
    for (int64_t i = 0; i < rows; ++i) matches[pattern[i]] |= uint64_t{1} << i;
    ColumnBits<uint64_t, kWordRows> column;
    for (int64_t j = 0; j < columns; ++j) column.advance(matches[text[j]], kRises);
    for (int64_t i = 0; i < rows; ++i) matches[pattern[i]] = 0;
    return columns + change_down(column.rises, column.falls, rows);
  }

  // The cost of some alignment, and of the cheapest if that strays at most `stray` diagonals. Past
  // the band's edges D is taken to rise at every step, as it does along a real path.
  int64_t within_band(int64_t stray) {
    carries_.assign(columns_, kRises);
    int64_t corner = 0, left = 0;  // corner = D[top][left]
    const auto move_right_to = [&](int64_t column) {
      int32_t change = 0;
      for (; left < column; ++left) change += (carries_[left] & 1) - (carries_[left] >> 1);
      corner += change;
    };
    int64_t top = 0;
    for (; top + kStripRows < rows_; top += kStripRows, corner += kStripRows) {
      if (columns_ >= kColumnsPerCheck) check_interrupt();
      move_right_to(top - stray);
      sweep_strip(top, left, std::min(columns_, top + kStripRows + columns_ - rows_ + stray));
    }
    move_right_to(top - stray);
    const int64_t first_column = left;
    move_right_to(columns_);
    const auto last = sweep_strip(top, first_column, columns_);
    for (int word = 0; top < rows_; ++word, top += kWordRows) {
      corner += change_down(last.rises[word], last.falls[word], rows_ - top);
    }
    return corner;
  }

  // Takes a strip across the text's tokens [left, right), and replaces their carries with its own.
  ColumnBits<Words, kWordRows> sweep_strip(int64_t top, int64_t left, int64_t right) {
    const uint32_t *pattern = symbols_.pattern() + top, *text = symbols_.text();
    const uint64_t rows = std::min<int64_t>(rows_ - top, kStripRows);
    uint64_t* matches = matches_.data();
    uint8_t* carries = carries_.data();
    const auto word_of = [&](uint64_t i) -> uint64_t& {
      return matches[uint64_t{pattern[i]} * kWords + i / kWordRows];
    };
    for (uint64_t i = 0; i < rows; ++i) word_of(i) |= uint64_t{1} << i % kWordRows;

    ColumnBits<Words, kWordRows> column;
    Words carry{};
    const auto step = [&](int64_t j, uint64_t carry_above) __attribute__((always_inline)) {
      const Words found = [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
        return Words{matches[uint64_t{text[j - Lane]} * kWords + Lane]...};
      }(std::make_integer_sequence<int, kWords>{});
      carry = column.advance(found, shift_in(broadcast(carry_above), carry));
    };
    // While the wavefront enters and leaves, the lanes outside the columns keep their state.
    const auto step_at_edge = [&](int64_t j) __attribute__((always_inline)) {
      const auto before = column;
      step(j, j < right ? carries[j] : 0);
      const IntVec<uint64_t> own = j - lane_indices<uint64_t>();
      const auto inside = (own >= left) & (own < right);
      column.rises = inside ? column.rises : before.rises;
      column.falls = inside ? column.falls : before.falls;
    };
    constexpr int kLag = kWords - 1;
    int64_t j = left;
    for (; j < left + kLag; ++j) step_at_edge(j);
    for (; j < right; ++j) step(j, carries[j]), carries[j - kLag] = carry[kLag];
    for (; j < right + kLag; ++j) step_at_edge(j), carries[j - kLag] = carry[kLag];

    for (uint64_t i = 0; i < rows; ++i) word_of(i) = 0;
    return column;
  }

  int64_t rows_ = 0, columns_ = 0;
  Symbols symbols_;
  std::vector<uint64_t> matches_;  // per symbol, the rows at hand that have it; zero between uses
  std::vector<uint8_t> carries_;   // per column
};

}  // namespace

void edit_distance(const EditDistance& problem) {
  const auto [narrow, wide] = std::minmax(problem.hypotheses.width, problem.references.width);
  const int64_t pair_work = kPairCost + wide * ceil_div(narrow, kStripRows);
  const int64_t pairs_per_task = ceil_div(kWorkPerTask, pair_work);
  const int64_t threads = cpu::threads_for(problem.batch, ceil_div(kWorkPerThread, pair_work));
  cpu::TaskQueue queue(ceil_div(problem.batch, pairs_per_task));
  cpu::parallel_tasks(threads, threads, [&](int64_t) {
    Solver solver;
    for (int64_t task; queue.pop(task);) {
      const int64_t end = std::min(problem.batch, (task + 1) * pairs_per_task);
      for (int64_t b = task * pairs_per_task; b < end; ++b) {
        problem.distances[b] =
            solver.distance(row(problem.hypotheses, b), row(problem.references, b));
      }
    }
  });
}

}  // namespace torchops::TORCHOPS_TARGET
