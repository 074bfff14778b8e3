// Staging a box waits for memory and a product does not touch it. So while one box is multiplied,
// the next is prefetched, a few cache lines after each tile.
#pragma once

#include <algorithm>
#include <vector>

#include "volume/cpu/stage.h"

namespace torchops::TORCHOPS_TARGET {

class Lookahead {
 public:
  // Starts a new list, to be fetched in the course of `work` vector multiplications.
  void restart(double work) {
    runs_.clear();
    next_ = 0;
    work_ = std::max(work, 1.0);  // a box of zeros has none
    rate_ = credit_ = 0;
  }

  void add(const Volume& volume, const Box& box);

  void add(const void* first, int64_t bytes) {
    runs_.push_back({static_cast<const char*>(first), bytes / 64, 64});
    rate_ += bytes / 64 / work_;
  }

  void advance(int64_t work) {
    credit_ += rate_ * work;
    auto due = static_cast<int64_t>(credit_);
    credit_ -= due;
    while (due > 0 && next_ < runs_.size()) {
      Run run = runs_[next_];
      for (; due > 0 && run.count > 0; --due, --run.count, run.address += run.stride) {
        __builtin_prefetch(run.address, 0, 2);
      }
      runs_[next_] = run;
      next_ += run.count == 0;
    }
  }

 private:
  struct Run {
    const char* address;
    int64_t count, stride;
  };

  std::vector<Run> runs_;
  size_t next_ = 0;
  double work_ = 1, rate_ = 0, credit_ = 0;  // the last two in cache lines
};

}  // namespace torchops::TORCHOPS_TARGET
