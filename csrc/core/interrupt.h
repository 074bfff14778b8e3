// Lets Ctrl-C, or one thread's error, stop all the threads of a long call.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>

namespace torchops {

// Set by the Python module. On Python's main thread it runs the signal handlers, and says whether
// one raised. That exception then surfaces as soon as Python runs again.
extern bool (*signal_handler_raised)();

struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("torchops: the call was interrupted") {}
};

// Throws Interrupted if this thread's call has been stopped. It costs a reading of the clock. An op
// that works in place must never get here.
void check_interrupt();

// For loops of short rounds.
inline void check_interrupt_at(int64_t round) {
  if (round % 256 == 255) check_interrupt();
}

// Stands for one call, on the thread that made it. Only that thread can see signals.
class Watch {
 public:
  // Each look at the signals takes the GIL, which another thread may hold for 5 ms.
  static constexpr std::chrono::milliseconds kPeriod{100};

  // While it lives, this thread works for `watch`, which may be null.
  class Member {
   public:
    Member(Watch* watch, bool is_caller);
    ~Member();
    Member(const Member&) = delete;

   private:
    friend Watch;
    friend void check_interrupt();

    Watch* const watch_;
    const bool is_caller_;
    const Member* const outer_;
  };

  static Watch* current();
  static bool is_on_caller();

  void stop() { stopped_.store(true, std::memory_order_relaxed); }
  // The caller goes on looking while other threads finish.
  void wait_for_zero(const std::atomic<int64_t>& left);

 private:
  friend void check_interrupt();
  using Clock = std::chrono::steady_clock;

  void look(Clock::time_point now);

  std::atomic<bool> stopped_{false};
  Clock::time_point next_look_{};
  const Member caller_{this, true};
};

}  // namespace torchops
