// The two searches of monotonic_align.h on the CPU. Each returns the best total, and writes the
// durations if that is finite.
#include <cmath>

#include "core/interrupt.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/uneven_tasks.h"
#include "ops/monotonic_align/monotonic_align.h"
#include "sequence/cpu/viterbi.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr double kNever = -kInfinity<double>;
constexpr int64_t kScoresPerThread = 1 << 15;

// Lanes run across a strip of tokens, whose totals stay in registers through all the frames. So
// each score is read once, and only the last token's totals are passed on to the next strip.
template <class S>
class FreeRuns {
  using T = Compute<S>;
  static constexpr int kStrip = kLanes<T>;

 public:
  FreeRuns(const MonotonicAlignment<S>& problem, int64_t b, const Runs& runs)
      : problem_(problem),
        b_(b),
        tokens_(runs.tokens),
        frames_(runs.frames),
        edge_(frames_),
        entered_(ceil_div(tokens_, kStrip) * frames_) {}

  double align(int64_t* durations) const {
    std::fill_n(edge_.data(), frames_, kNever);
    edge_[0] = 0;
    double total = 0;
    for (int64_t n = 0; n < tokens_; n += kStrip) {
      check_interrupt_at(n + kStrip - 1);
      if (!run_strip(n, total)) return NAN;
    }
    if (!std::isfinite(total)) return total;
    int64_t end = frames_;
    for (int64_t n = tokens_ - 1; n >= 0; --n) {
      const uint16_t* entered = entered_.data() + n / kStrip * frames_;
      int64_t start = end - 1;
      while (!(entered[start] >> n % kStrip & 1)) --start;
      durations[n] = end - start;
      end = start;
    }
    return total;
  }

 private:
  // A square of scores, a vector per frame. Past the sequence it repeats scores or has zeros.
  TORCHOPS_INLINE static void load_tile(const S* corner, int64_t stride, int64_t rows,
                                        int64_t columns, Vec<T> (&tile)[kStrip]) {
#pragma GCC unroll 16
    for (int row = 0; row < kStrip; ++row) {
      tile[row] = load_first(corner, columns);
      if (row + 1 < rows) corner += stride;
    }
  }

  // Leaves the total of the strip's last token. Returns false on a NaN or +inf.
  bool run_strip(int64_t n, double& total) const {
    const int64_t frames = frames_, tokens = std::min<int64_t>(kStrip, tokens_ - n);
    const int64_t token_stride = problem_.token_stride, frame_stride = problem_.frame_stride;
    const S* scores = problem_.at(b_, n, 0);
    double* edge = edge_.data();
    uint16_t* entered = entered_.data() + n / kStrip * frames;
    Screen<T> screen;
    Widened<T> totals;
    for (Totals& part : totals.parts) part = broadcast(kNever);

    const auto advance = [&](int64_t t, int64_t count) __attribute__((always_inline)) {
      Vec<T> tile[kStrip];
      if (frame_stride == 1) {
        load_tile(scores + t, token_stride, tokens, count, tile);
        transpose(tile);
      } else {
        load_tile(scores + t * frame_stride, frame_stride, count, tokens, tile);
      }
#pragma GCC unroll 16
      for (int step = 0; step < count; ++step) {
        screen.add(tile[step]);
        const Widened<T> gains = as_doubles(tile[step]);
        Totals before = broadcast(edge[t + step]);
        unsigned upsets = 0;
        for (int part = 0; part < Widened<T>::kParts; ++part) {
          const Contest into = contest(totals.parts[part], shift_in(before, totals.parts[part]));
          before = std::exchange(totals.parts[part], into.best + gains.parts[part]);
          upsets |= into.upsets << part * kLanes<double>;
        }
        edge[t + step] = before[kLanes<double> - 1];
        entered[t + step] = upsets;
      }
    };
    const int64_t whole = frames / kStrip * kStrip;
    for (int64_t t = 0; t < whole; t += kStrip) advance(t, kStrip);
    if (whole < frames) advance(whole, frames % kStrip);

    double lanes[kStrip];
    for (int part = 0; part < Widened<T>::kParts; ++part) {
      store(lanes + part * kLanes<double>, totals.parts[part]);
    }
    total = lanes[tokens - 1];
    return screen.passed();
  }

  const MonotonicAlignment<S>& problem_;
  int64_t b_, tokens_, frames_;
  cpu::Buffer<double> edge_;       // (frames): the token before the strip, before each frame
  cpu::Buffer<uint16_t> entered_;  // (strips, frames): a bit for each run that begins there
};

// Lanes run across the frames at which a token can end.
template <class S>
class BoundedRuns {
  using T = Compute<S>;
  static constexpr int64_t kStep = kLanes<double>;

 public:
  BoundedRuns(const MonotonicAlignment<S>& problem, int64_t b, const Runs& runs)
      : problem_(problem),
        b_(b),
        runs_(runs),
        size_(kStep + round_up(runs.frames + 1, kStep) + kLanes<T>),
        totals_(size_),
        sums_(size_),
        starts_(size_) {}

  double align(int64_t* durations) const {
    int64_t choice_count = 0;
    for (int64_t n = 1; n <= runs_.tokens; ++n) choice_count += start_count(n);
    const cpu::Buffer<int32_t> choices(choice_count);  // each token's start, for each of its ends
    int32_t* chosen = choices.data();

    std::fill_n(sums_.data(), size_, 0);
    std::fill_n(starts_.data(), size_, 0);
    totals()[0] = 0;
    for (int64_t n = 0; n < runs_.tokens; ++n) {
      check_interrupt_at(n);
      if (!load_scores(n)) return NAN;
      extend_by_token(n);
      chosen = std::copy_n(starts() + runs_.first_start(n + 1), start_count(n + 1), chosen);
    }
    const double total = totals()[runs_.frames];
    if (!std::isfinite(total)) return total;
    for (int64_t n = runs_.tokens, end = runs_.frames; n > 0; --n) {
      chosen -= start_count(n);
      durations[n - 1] = end - chosen[end - runs_.first_start(n)];
      end -= durations[n - 1];
    }
    return total;
  }

 private:
  // Each is indexed by the end of a run, and has a spare vector before 0.
  double* totals() const { return totals_.data() + kStep; }
  double* sums() const { return sums_.data() + kStep; }
  int64_t* starts() const { return starts_.data() + kStep; }

  int64_t start_count(int64_t n) const { return runs_.last_start(n) - runs_.first_start(n) + 1; }

  // The sums of the pieces of one frame. Returns false on a NaN or +inf.
  bool load_scores(int64_t n) const {
    const S* scores = problem_.at(b_, n, 0);
    const int64_t frames = runs_.frames;
    double* target = sums() + 1;
    Screen<T> screen;
    for (int64_t t = 0; t < frames; t += kLanes<T>) {
      const Vec<T> x = load_first(scores + t, frames - t);
      screen.add(x);
      for (const Totals part : as_doubles(x).parts)
        store(std::exchange(target, target + kStep), part);
    }
    return screen.passed();
  }

  void extend_by_token(int64_t n) const {
    const int64_t first = runs_.first_start(n) / kStep * kStep;
    const int64_t last = round_up(runs_.last_start(n + 1) + 1, kStep);
    std::fill(totals() + first - kStep, totals() + runs_.first_start(n), kNever);
    std::fill(totals() + runs_.last_start(n) + 1, totals() + last, kNever);
    for (int64_t e = first; e < last; e += kStep) store(starts() + e, lane_indices<double>() + e);
    for (Level level(runs_); level.exists(); level.advance()) extend(level, first, last);
  }

  // In place, from the last end down.
  void extend(const Level& level, int64_t first, int64_t last) const {
    const int64_t width = level.width(), least = level.least();
    double *totals = this->totals(), *sums = this->sums();
    int64_t* starts = this->starts();
    int64_t most = level.most();
    for (int64_t e = last - kStep; e >= first; e -= kStep) {
      const int64_t room = e - first + kStep;  // a look this far back finds no total
      while (most >= room) most -= width;
      Totals best = most >= least ? load(totals + e - most) : broadcast(kNever);
      IntVec<double> start = load(starts + e - most);
      for (int64_t back = most - width; back >= 0; back -= width) {
        best += load(sums + e - back);
        if (back < least) break;
        const Totals later = load(totals + e - back);
        start = later > best ? load(starts + e - back) : start;
        best = contest(best, later).best;
      }
      store(totals + e, best);
      store(starts + e, start);
      if (width < room) store(sums + e, load(sums + e - width) + load(sums + e));
    }
  }

  const MonotonicAlignment<S>& problem_;
  int64_t b_;
  Runs runs_;
  int64_t size_;
  cpu::Buffer<double> totals_, sums_;
  cpu::Buffer<int64_t> starts_;
};

template <class S>
double align_sequence(const MonotonicAlignment<S>& problem, int64_t b, const Runs& runs) {
  int64_t* durations = problem.durations + b * problem.tokens;
  std::fill_n(durations, problem.tokens, 0);
  if (!runs.fit()) return kNever;
  if (runs.frames == 0) return 0;
  return problem.has_free_runs() ? FreeRuns<S>(problem, b, runs).align(durations)
                                 : BoundedRuns<S>(problem, b, runs).align(durations);
}

}  // namespace

template <class S>
void monotonic_align(const MonotonicAlignment<S>& problem, const int64_t* token_lengths,
                     const int64_t* frame_lengths) {
  const int64_t scores = problem.batch * problem.tokens * problem.frames;
  cpu::uneven_tasks(problem.batch, cpu::threads_for(scores, kScoresPerThread), [&](int64_t b) {
    const Runs runs{token_lengths[b], frame_lengths[b], problem.shortest, problem.longest};
    problem.score[b] = align_sequence(problem, b, runs);
  });
}

#define TORCHOPS_INSTANTIATE(S) \
  template void monotonic_align(const MonotonicAlignment<S>&, const int64_t*, const int64_t*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
