// The best split of the frames into one run per token: the problem, and what both devices share.
//
// Free runs, of any length from 1, take one step per frame and keep one bit per score:
//
//   total'[n] = x[n, t] + max(total[n], total[n - 1])
//
// Bounded runs take one token at a time. With total[e] the best for the tokens so far on the frames
// before e,
//
//   total'[e] = max over shortest <= d <= longest of total[e - d] + x[n, e - d] + ... + x[n, e - 1]
//
// which Level finds in log2(longest) passes. Either way a tie goes to the run that began earlier.
#pragma once

#include <algorithm>

#include "core/scalar.h"
#include "cpu/isa.h"

namespace torchops {

template <class S>
struct MonotonicAlignment {
  int64_t batch, tokens, frames;
  const S* scores;
  int64_t batch_stride, token_stride, frame_stride;  // the last is 1, or for free runs the second
  int64_t shortest, longest;                         // at most frames + 1
  int64_t* durations;                                // (batch, tokens) out
  Compute<S>* score;                                 // (batch) out

  constexpr bool has_free_runs() const { return shortest == 1 && longest >= frames; }
  constexpr const S* at(int64_t b, int64_t n, int64_t t) const {
    return scores + b * batch_stride + n * token_stride + t * frame_stride;
  }
};

// One sequence's sizes and limits.
struct Runs {
  int64_t tokens, frames, shortest, longest;

  constexpr bool fit() const { return tokens * shortest <= frames && frames <= tokens * longest; }

  // The frames at which token n can start, both included. Token N starts at the end.
  constexpr int64_t first_start(int64_t n) const {
    return std::max(n * shortest, frames - (tokens - n) * longest);
  }
  constexpr int64_t last_start(int64_t n) const {
    return std::min(n * longest, frames - (tokens - n) * shortest);
  }
};

// Builds up a run from pieces of 1, 2, 4, ... frames. A level makes every run longer by between
// `least` and `most` frames, in steps of `width`, so that over all levels the lengths reached are
// exactly shortest to longest. It needs each piece's sum, which is that of two pieces of the level
// before. Prefix sums would be quicker, but their differences cannot cope with a score of -inf.
class Level {
 public:
  constexpr explicit Level(const Runs& runs)
      : required_(runs.shortest),
        optional_(
            std::min(runs.longest - runs.shortest, runs.frames - runs.tokens * runs.shortest)) {}

  constexpr bool exists() const { return required_ + optional_ > 0; }
  constexpr int64_t width() const { return width_; }
  constexpr int64_t least() const { return required_ % 2 * width_; }
  constexpr int64_t most() const { return least() + optional_pieces() * width_; }

  constexpr void advance() {
    optional_ = (optional_ - optional_pieces()) / 2;
    required_ /= 2;
    width_ *= 2;
  }

 private:
  // One or two, so that the lengths have no gaps and what is left is even.
  constexpr int64_t optional_pieces() const { return optional_ == 0 ? 0 : 2 - optional_ % 2; }

  int64_t required_, optional_;  // still to come, in units of the width
  int64_t width_ = 1;
};

// clang-format off
TORCHOPS_CPU_KERNELS(
  template <class S> void monotonic_align(const MonotonicAlignment<S>& problem,
                                          const int64_t* token_lengths,
                                          const int64_t* frame_lengths);
)
// clang-format on

}  // namespace torchops
