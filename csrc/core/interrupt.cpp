#include "core/interrupt.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/denormals.h"

namespace torchops {
namespace {

thread_local const Watch::Member* member = nullptr;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

bool (*signal_handler_raised)() = nullptr;

Watch::Member::Member(Watch* watch, bool is_caller)
    : watch_(watch), is_caller_(is_caller), outer_(std::exchange(member, this)) {}

Watch::Member::~Member() { member = outer_; }

Watch* Watch::current() { return member ? member->watch_ : nullptr; }

bool Watch::is_on_caller() { return member && member->is_caller_; }

void Watch::look(Clock::time_point now) {
  if (now < next_look_ || stopped_) return;
  if (next_look_ != Clock::time_point{} && signal_handler_raised) {
    const InFloatMode as_python_had_it(InFloatMode::outermost());
    if (signal_handler_raised()) stop();
  }
  next_look_ = Clock::now() + kPeriod;
}

// As OpenMP does, it spins through a short wait. Then it naps, for a small share of the wait so
// far.
void Watch::wait_for_zero(const std::atomic<int64_t>& left) {
  constexpr std::chrono::microseconds kSpin{300};
  const auto spin = [&] {
    for (int round = 0; round < 200 && left > 0; ++round) pause();
    return left > 0;
  };
  if (!spin()) return;
  for (const auto start = Clock::now(); spin() && !stopped_;) {
    const auto now = Clock::now();
    look(now);
    if (now - start < kSpin) continue;
    std::this_thread::sleep_for(std::min<Clock::duration>((now - start) / 32, kPeriod / 32));
  }
}

void check_interrupt() {
  Watch* const watch = Watch::current();
  if (!watch) return;
  if (member->is_caller_) watch->look(Watch::Clock::now());
  if (watch->stopped_.load(std::memory_order_relaxed)) throw Interrupted();
}

}  // namespace torchops
