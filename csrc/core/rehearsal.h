// For tests of plans for more cores than the machine has. In a rehearsal the kernels plan for that
// many threads, and the calling thread then runs each one's share in turn.
#pragma once

#include <cstdint>
#include <vector>

#include "core/thread_pool.h"

namespace torchops::cpu {

class Rehearsal {
 public:
  // That of the calling thread, or null.
  static Rehearsal* current();
  static void begin(int64_t threads);
  // Returns how many tasks each parallel loop had: those of its queue, or else its shares.
  static std::vector<int64_t> end();

  int64_t threads() const { return threads_; }

  // Cuts [0, count) as PyTorch's pool would.
  void run(int64_t count, int64_t grain, RangeCall call, const void* body);

  void count_queued_task() { queued_ += depth_ == 1; }

 private:
  int64_t threads_ = 0, depth_ = 0, queued_ = 0;
  std::vector<int64_t> tasks_;
};

}  // namespace torchops::cpu
