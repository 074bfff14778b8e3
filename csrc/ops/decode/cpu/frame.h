// What both CPU decoders do with a frame's scores, and with a finished hypothesis.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/decode/decode.h"
#include "sequence/cpu/peak.h"

namespace torchops::TORCHOPS_TARGET {

// The log-probability of the path through each frame's peak, for one log in dozens of frames.
class PeakPath {
 public:
  // Takes a Peak's `others`, which float would round away beside the peak's 1.
  void add(double others) {
    if (others < 0) log_prob_ -= kInfinity<double>;
    divisor_ *= std::max(1 + others, 1.0);
    if (divisor_ > 1e290) log_prob_ -= std::log(std::exchange(divisor_, 1));
  }

  double log_prob() const { return log_prob_ - std::log(divisor_); }

 private:
  double log_prob_ = 0, divisor_ = 1;
};

// Completes a row of the results whose first `count` tokens and onsets are written.
template <class S>
void finish_row(const Decoding<S>& problem, int64_t row, int64_t count, double log_prob) {
  std::fill_n(problem.tokens + row * problem.frames + count, problem.frames - count, kNoToken);
  std::fill_n(problem.onsets + row * problem.frames + count, problem.frames - count, kNoToken);
  problem.token_counts[row] = count;
  problem.log_probs[row] = log_prob;
}

}  // namespace torchops::TORCHOPS_TARGET
