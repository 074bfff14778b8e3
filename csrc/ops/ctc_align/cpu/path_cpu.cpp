// The best CTC path on the CPU: blocks of frames, tiles of pairs, and threads.
#include <cmath>

#include "core/interrupt.h"
#include "cpu/threads.h"
#include "cpu/uneven_tasks.h"
#include "ops/ctc_align/cpu/sweep.h"
#include "sequence/cpu/peak.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// The first pass takes a tile of pairs through a round of frames while it is in the L1 cache. Each
// tile is a cone of its own, so tiles overlap a little and threads meet only between rounds.
constexpr int64_t kRoundFrames = 128, kWidestTile = 1024, kNarrowestTile = 256;

// Work is counted in scores read, and a pair costs about as much as one of them.
constexpr int64_t kFrameCost = 64, kWorkPerThread = 1 << 15;

int64_t threads_for_pairs(int64_t pairs, int64_t threads) {
  return std::clamp<int64_t>(pairs / kNarrowestTile, 1, threads);
}

template <class S>
class SequenceAligner {
  using T = Compute<S>;
  using Sweep = ViterbiSweep<S>;

 public:
  SequenceAligner(const CtcAlignment<S>& problem, int64_t b, const CtcSequence& sequence,
                  int64_t threads)
      : problem_(problem),
        b_(b),
        sequence_(sequence),
        frames_(sequence.frames),
        label_count_(sequence.label_count),
        threads_(threads),
        shifts_(frames_),
        sweep_(problem, b, sequence, shifts_.data()) {}

  // Writes the path and its spans if the result is finite.
  double align(int64_t* path, int64_t* spans) const {
    const double log_divisor = problem_.normalize ? normalize() : screen();
    if (std::isnan(log_divisor)) return log_divisor;
    if (label_count_ > frames_) return -kInfinity<double>;
    if (frames_ == 0) return 0;

    const int64_t block_frames = choose_block_frames();
    const std::vector<TotalsRow> checkpoints = find_checkpoints(block_frames);
    Traceback trace{path, spans, sequence_.alphabet[0], label_count_};
    double total = 0;
    for (int64_t block = checkpoints.size(); block-- > 0;) {
      const int64_t begin = block * block_frames, end = std::min(begin + block_frames, frames_);
      const Cone cone{frames_, label_count_, begin, end, {trace.pair - 1, trace.pair + 1}};
      const Pairs extent = Sweep::extent(cone);
      const int64_t width = (extent.end - extent.begin) / Sweep::kStep;
      const cpu::Buffer<Entries> moves((end - begin) * width);
      const TotalsRow row = sweep_.template run<true>(cone, checkpoints[block], moves.data());
      if (end == frames_) {
        total = trace.start(*row.blanks(label_count_), *row.labels(label_count_ - 1));
        if (!std::isfinite(total)) break;
      }
      for (int64_t t = end - 1; t >= begin; --t) {
        const uint64_t i = trace.pair - extent.begin, lane = i % Sweep::kStep;
        const auto [blanks, labels] = moves[(t - begin) * width + i / Sweep::kStep];
        trace.step(t, blanks >> lane & 1, labels >> lane & 1,
                   [&](int64_t pair) { return sweep_.label(pair); });
      }
    }
    return total - log_divisor;
  }

 private:
  // Sets the shifts, and returns the log of what the softmaxes then divide every path by.
  double normalize() const {
    const cpu::Buffer<T> others(frames_);
    cpu::parallel_tasks(threads_, threads_, [&](int64_t part) {
      const auto [begin, end] = cpu::split(frames_, threads_, part);
      for (int64_t t = begin; t < end; ++t) {
        check_interrupt_at(t);
        const Peak<T> peak = find_peak(problem_.scores.row(t, b_), problem_.classes);
        shifts_[t] = peak.top;
        others[t] = peak.others_or_zero();
      }
    });
    constexpr int64_t kSumsPerLog = 32;  // each is below 2^31, so a double holds their product
    double log_divisor = 0;
    for (int64_t begin = 0; begin < frames_; begin += kSumsPerLog) {
      double product = 1;
      for (int64_t t = begin; t < std::min(begin + kSumsPerLog, frames_); ++t)
        product *= 1.0 + others[t];
      log_divisor += std::log(product);
    }
    return log_divisor;
  }

  // The same without a softmax: 0, or NaN if one of the target's classes has a NaN or +inf.
  double screen() const {
    const bool whole_rows = problem_.classes <= sequence_.alphabet_size * kLanes<T> / 2;
    for (int64_t t = 0; t < frames_; ++t) {
      shifts_[t] = 0;
      const S* scores = problem_.scores.row(t, b_);
      if (whole_rows) {
        Screen<T> row;
        row.add(scores, problem_.classes);
        if (row.passed()) continue;
      }
      for (int64_t slot = 0; slot < sequence_.alphabet_size; ++slot) {
        if (!(T(scores[sequence_.alphabet[slot]]) < kInfinity<T>)) return NAN;
      }
    }
    return 0;
  }

  // A narrow lattice is not worth two passes. Otherwise the checkpoints take at most
  // 1024 sqrt(T L) bytes, and the cones a few percent of the time on a long input.
  int64_t choose_block_frames() const {
    if (label_count_ < kNarrowestTile) return frames_;
    const double cells = static_cast<double>(frames_) * label_count_;
    return round_up(static_cast<int64_t>(std::sqrt(cells) / 64), kRoundFrames);
  }

  // The row before each block.
  std::vector<TotalsRow> find_checkpoints(int64_t block_frames) const {
    const Pairs all = Sweep::in_whole_steps({0, label_count_ + 1});
    std::vector<TotalsRow> checkpoints(ceil_div(frames_, block_frames));
    for (TotalsRow& row : checkpoints) (row = TotalsRow(all)).clear();
    *checkpoints[0].blanks(0) = 0;

    TotalsRow spare;
    if (checkpoints.size() > 1) (spare = TotalsRow(all)).clear();
    for (size_t block = 1; block < checkpoints.size(); ++block) {
      const TotalsRow* from = &checkpoints[block - 1];
      for (int64_t left = block_frames / kRoundFrames; left > 0; --left) {
        const TotalsRow* to = left % 2 ? &checkpoints[block] : &spare;
        run_round(block * block_frames - left * kRoundFrames, *from, *to);
        from = to;
      }
    }
    return checkpoints;
  }

  void run_round(int64_t begin, const TotalsRow& from, const TotalsRow& to) const {
    const Cone whole{frames_, label_count_, begin, begin + kRoundFrames, {0, label_count_ + 1}};
    const Pairs band = Sweep::in_whole_steps(whole.at(whole.end - 1));
    const int64_t size = band.end - band.begin, threads = threads_for_pairs(size, threads_);
    const int64_t tiles = round_up(ceil_div(size, kWidestTile), threads);
    cpu::parallel_tasks(tiles, threads, [&](int64_t tile) {
      const cpu::Range steps = cpu::split(size / Sweep::kStep, tiles, tile);
      Cone cone = whole;
      cone.goal = {band.begin + steps.begin * Sweep::kStep, band.begin + steps.end * Sweep::kStep};
      to.copy(sweep_.template run<false>(cone, from), cone.goal.begin, cone.goal.end);
    });
  }

  const CtcAlignment<S>& problem_;
  int64_t b_;
  const CtcSequence& sequence_;
  int64_t frames_, label_count_, threads_;
  cpu::Buffer<T> shifts_;
  Sweep sweep_;
};

}  // namespace

template <class S>
void ctc_align(const CtcAlignment<S>& problem, const CtcSequence* sequences) {
  const auto align = [&](int64_t b, int64_t own_threads) {
    int64_t* path = problem.path + b * problem.frames;
    int64_t* spans = problem.spans + b * problem.span_count * 2;
    std::fill_n(path, problem.frames, -1);
    std::fill_n(spans, problem.span_count * 2, -1);
    problem.score[b] = SequenceAligner<S>(problem, b, sequences[b], own_threads).align(path, spans);
  };
  // The time that the sequences take one after another, when each has this many threads.
  const auto time_with = [&](int64_t threads) {
    int64_t time = 0;
    for (int64_t b = 0; b < problem.batch; ++b) {
      const int64_t pairs = sequences[b].label_count + 1;
      const int64_t softmax = problem.normalize ? problem.classes / threads : 0;
      time +=
          sequences[b].frames * (kFrameCost + softmax + pairs / threads_for_pairs(pairs, threads));
    }
    return time;
  };

  const int64_t work = time_with(1), threads = cpu::threads_for(work, kWorkPerThread);
  const int64_t workers = std::clamp<int64_t>(problem.batch, 1, threads);
  if (workers == 1 || (workers < threads && time_with(threads) < work / workers)) {
    for (int64_t b = 0; b < problem.batch; ++b) align(b, threads);
    return;
  }
  cpu::uneven_tasks(problem.batch, workers, [&](int64_t b) { align(b, 1); });
}

#define TORCHOPS_INSTANTIATE(S) template void ctc_align(const CtcAlignment<S>&, const CtcSequence*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
