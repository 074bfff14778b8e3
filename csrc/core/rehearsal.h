// A rehearsal tells how a call would spread over more cores than the machine has. The kernels plan
// for that many threads, and the calling thread then runs and times each one's share in turn.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "core/thread_pool.h"

namespace torchops::cpu {

// One parallel loop, in seconds.
struct RehearsedLoop {
  std::vector<double> shares;  // what each thread is given at the start
  std::vector<double> queued;  // what goes to whichever is free first
};

class Rehearsal {
 public:
  // That of the calling thread, or null.
  static Rehearsal* current();
  static void begin(int64_t threads);
  static std::vector<RehearsedLoop> end();

  int64_t threads() const { return threads_; }

  // Cuts [0, count) as PyTorch's pool would.
  void run(int64_t count, int64_t grain, RangeCall call, const void* body);

  // The running share has asked a queue for a task, and has got one or not.
  void asked_queue(bool got_task);

 private:
  using Clock = std::chrono::steady_clock;

  void charge_elapsed();

  int64_t threads_ = 0;
  bool in_loop_ = false, in_task_ = false;
  int64_t nested_ = 0;
  Clock::time_point mark_;
  std::vector<RehearsedLoop> loops_;
};

}  // namespace torchops::cpu
