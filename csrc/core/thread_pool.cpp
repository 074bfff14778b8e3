#include "core/thread_pool.h"

#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <exception>
#include <thread>

#if defined(__linux__)
#include <pthread.h>
#endif

#include "core/denormals.h"
#include "core/interrupt.h"
#include "core/rehearsal.h"

namespace torchops::cpu {
namespace {

// GCC's OpenMP, which PyTorch has on Linux, waits for ever for the threads that a fork left behind.
bool has_lost_threads = false;

void note_use_of_threads() {
#if defined(__linux__)
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { has_lost_threads = true; });
#endif
}

}  // namespace

int64_t thread_count() {
  if (const Rehearsal* rehearsal = Rehearsal::current()) return rehearsal->threads();
  return has_lost_threads ? 1 : torch::stable::get_num_threads();
}

void run_in_parallel(int64_t count, int64_t grain, RangeCall call, const void* body) {
  if (Rehearsal* rehearsal = Rehearsal::current()) return rehearsal->run(count, grain, call, body);
  if (thread_count() == 1) return call(body, 0, count);
  note_use_of_threads();
  Watch* const watch = Watch::current();
  const bool is_watching = Watch::is_on_caller();
  const std::thread::id starter = std::this_thread::get_id();
  const FloatMode mode = InFloatMode::current();
  // A thread that the pool starts now would keep this one's mode for good.
  const InFloatMode outside(InFloatMode::outermost());
  // An exception would lose its type and message on the way through PyTorch's C interface.
  std::exception_ptr error;
  std::atomic<bool> failed{false}, interrupted{false};
  std::atomic<int64_t> left{count};
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    const bool watches = is_watching && std::this_thread::get_id() == starter;
    try {
      const Watch::Member member(watch, watches);
      const InFloatMode same(mode);
      call(body, begin, end);
    } catch (const Interrupted&) {  // perhaps for an error that is still on its way here
      interrupted = true;
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
      if (watch) watch->stop();
    }
    if ((left -= end - begin) > 0 && watches) watch->wait_for_zero(left);
  });
  if (error) std::rethrow_exception(error);
  if (interrupted) throw Interrupted();
}

}  // namespace torchops::cpu
