// The search of skip_align.h on the CPU, a thread per sequence. Lanes run across frames.
//
// Of a sequence whose totals outgrow the cache, only the first row of each segment of tokens is
// kept. The way back computes the others again, for the frames that can still reach its last
// choice.
#include <cmath>

#include "core/interrupt.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/uneven_tasks.h"
#include "ops/skip_align/skip_align.h"
#include "sequence/cpu/viterbi.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

using skip_align::Band, skip_align::Problem, skip_align::Skips, skip_align::Windows;

constexpr double kNever = -kInfinity<double>;
constexpr int64_t kStep = kLanes<double>, kScoresPerThread = 1 << 15;
constexpr int64_t kLongestSpan = 4 * kStep;  // that is doubled in registers
constexpr int64_t kLongestSegment = 8, kCachedTotals = 1 << 18;

// Past the row's `count` > i totals it has -inf.
TORCHOPS_INLINE Totals totals_at(const double* row, int64_t i, int64_t count) {
  if (i + kStep <= count) return load(row + i);
  return keep_first(load_first(row + i, count - i), count - i, kNever);
}

// Fed a row a vector at a time, it gives the maxima of the Span entries that end at each lane.
template <int Span>
class Doubler {
 public:
  Doubler() { std::fill_n(before_, kKept, broadcast(kNever)); }

  TORCHOPS_INLINE Totals operator()(Totals entries) {
    const Totals halves = half_(entries), before = before_[0];
    for (int i = 1; i < kKept; ++i) before_[i - 1] = before_[i];
    before_[kKept - 1] = halves;
    if constexpr (Span > kStep) return max(halves, before);
    return max(halves, shuffle(before, halves, [](int lane) { return lane + kStep - kShift; }));
  }

 private:
  static constexpr int kKept = ceil_div(Span / 2, kStep), kShift = Span / 2 % kStep;

  Doubler<Span / 2> half_;
  Totals before_[kKept];
};
template <>
class Doubler<1> {
 public:
  TORCHOPS_INLINE Totals operator()(Totals entries) { return entries; }
};

// The running maxima of Windows, for one row at a time. Before the row they are -inf.
class Chains {
 public:
  explicit Chains(int64_t frames)
      : margin_(round_up(frames, kStep) + kLongestSpan), memory_(3 * margin_) {
    std::fill_n(memory_.data(), 3 * margin_, kNever);
  }

  template <int Span = kLongestSpan>
  void build(const double* row, int64_t count, const Windows& windows) const {
    if constexpr (Span > 1) {
      if (windows.span < Span) return build<Span / 2>(row, count, windows);
    }
    double *chains = this->chains(), *to_end = this->to_end();
    const int64_t block = windows.links * kStep, ends = round_up(windows.ends, kStep);
    Doubler<Span> spans;
    const auto span_at = [&](int64_t i) {
      return spans(i < count ? totals_at(row, i, count) : broadcast(kNever));
    };
    if (Span != kStep || windows.links == 1) {
      for (int64_t i = 0; i < ends; i += kStep) store(chains + i, span_at(i));
      return;
    }
    for (int64_t first = 0; first < ends; first += block) {
      const int64_t last = std::min(first + block, ends);
      Totals best = broadcast(kNever);
      for (int64_t i = first; i < last; i += kStep) {
        const Totals span = span_at(i);
        best = max(best, span);
        store(chains + i, max(best, load(to_end + i + kStep - block)));
        store(to_end + i, span);
      }
      if (last == ends) break;
      best = load(to_end + last - kStep);
      for (int64_t i = last - 2 * kStep; i > first; i -= kStep) {
        store(to_end + i, best = max(best, load(to_end + i)));
      }
    }
  }

  // A function from i to the maxima of token n's windows i, i + 1, ...
  auto maxima(const Windows& windows) const {
    return [chains = chains() + windows.first_end, slack = windows.slack](int64_t i) {
      return max(load(chains + i), load(chains + i - slack));
    };
  }

 private:
  double* to_end() const { return memory_.data() + margin_; }
  double* chains() const { return memory_.data() + 2 * margin_; }

  int64_t margin_;
  cpu::Buffer<double> memory_;
};

int64_t first_maximum(const double* totals, int64_t count) {
  const auto at = [&](int64_t i) { return totals_at(totals, i, count); };
  Totals best = at(0);
  for (int64_t i = kStep; i < count; i += kStep) best = max(best, at(i));
  const double highest = max_lanes(best);
  for (int64_t i = 0; i < count; i += kStep) {
    if (const unsigned lanes = lane_bits(at(i) == highest)) return i + std::countr_zero(lanes);
  }
  return 0;  // totals that overflowed have made a NaN
}

template <class S>
class Search {
  using T = Compute<S>;

 public:
  Search(const Problem<S>& problem, int64_t b, const Skips& skips)
      : problem_(problem),
        b_(b),
        skips_(skips),
        row_size_(round_up(skips.frames, kLanes<T>)),
        segment_(std::min(ceil_div(skips.tokens * row_size_, kCachedTotals), kLongestSegment)),
        chains_(skips.frames),
        totals_((segment_ + ceil_div(skips.tokens, segment_)) * row_size_) {}

  // Returns the best total, and writes the frames if that is finite.
  double align(int64_t* chosen) const {
    Screen<T> screen;
    double* last = row(0);
    add_scores(0, skips_.band(0), last, [](int64_t) { return Totals{}; });
    for (int64_t n = 0; n < skips_.tokens; ++n) {
      check_interrupt_at(n);
      screen.add(problem_.row(b_, n), skips_.frames);
      if (n == 0) continue;
      double* next = row(n % segment_ ? 1 : n);
      advance(skips_, n, std::exchange(last, next), next);
    }
    const double total = screen.passed() ? *last : NAN;
    if (!std::isfinite(total)) return total;
    chosen[skips_.tokens - 1] = skips_.frames - 1;
    for (int64_t n = skips_.tokens - 1; n > 0;) {
      if (skips_.tokens > 256) check_interrupt();
      n = trace_segment(n, chosen);
    }
    return total;
  }

 private:
  // Rows within a segment serve every segment.
  double* row(int64_t n) const {
    return totals_.data() + (n % segment_ ? n % segment_ : segment_ + n / segment_) * row_size_;
  }

  template <class Best>
  void add_scores(int64_t n, Band band, double* totals, Best best) const {
    const S* scores = problem_.row(b_, n) + band.first;
    const S* ahead = problem_.row(b_, std::min(n + 1, skips_.tokens - 1)) + band.first;
    for (int64_t i = 0; i < band.count;) {
      __builtin_prefetch(ahead + i);
      for (const Totals gain : as_doubles(load_first(scores + i, band.count - i)).parts) {
        store(totals + i, gain + best(i));
        i += kStep;
      }
    }
  }

  // From token n - 1's band to token n's. `to` may be `from`.
  void advance(const Skips& skips, int64_t n, const double* from, double* to) const {
    const Windows windows(skips, n, kStep, kLongestSpan);
    chains_.build(from, skips.band(n - 1).count, windows);
    add_scores(n, skips.band(n), to, chains_.maxima(windows));
  }

  // Chooses back from token `last` to the kept row before it, and returns that row's token.
  int64_t trace_segment(int64_t last, int64_t* chosen) const {
    const Skips cone{last + 1, chosen[last] + 1, skips_.least, skips_.most};
    const int64_t first = (last - 1) / segment_ * segment_;
    const double* kept = row(first) + cone.band(first).first - skips_.band(first).first;
    const auto totals = [&](int64_t n) { return n == first ? kept : row(n); };
    for (int64_t n = first + 1; n < last; ++n) advance(cone, n, totals(n - 1), row(n));
    for (int64_t n = last - 1; n >= first; --n) {
      const Band window = cone.before(n, chosen[n + 1]);
      const double* candidates = totals(n) + window.first - cone.band(n).first;
      chosen[n] = window.first + first_maximum(candidates, window.count);
    }
    return first;
  }

  const Problem<S>& problem_;
  int64_t b_;
  Skips skips_;
  int64_t row_size_, segment_;
  Chains chains_;
  cpu::Buffer<double> totals_;  // each row begins with its token's band
};

}  // namespace

template <class S>
void choose_frames(const Problem<S>& problem, const int64_t* token_lengths,
                   const int64_t* frame_lengths) {
  const int64_t scores = problem.batch * problem.tokens * problem.frames;
  cpu::uneven_tasks(problem.batch, cpu::threads_for(scores, kScoresPerThread), [&](int64_t b) {
    const Skips skips{token_lengths[b], frame_lengths[b], problem.min_skip, problem.max_skip};
    int64_t* chosen = problem.chosen + b * problem.tokens;
    std::fill_n(chosen, problem.tokens, -1);
    problem.score[b] = skips.fit() ? 0 : kNever;
    if (skips.fit() && skips.tokens) problem.score[b] = Search(problem, b, skips).align(chosen);
  });
}

#define TORCHOPS_INSTANTIATE(S) \
  template void choose_frames(const Problem<S>&, const int64_t*, const int64_t*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
