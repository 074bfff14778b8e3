#include "core/thread_pool.h"

#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <exception>

#if defined(__linux__)
#include <pthread.h>
#endif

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
  // An exception would lose its type and message on the way through PyTorch's C interface.
  std::exception_ptr error;
  std::atomic<bool> failed{false};
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    try {
      call(body, begin, end);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace torchops::cpu
