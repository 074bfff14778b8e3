#include "core/thread_pool.h"

#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <exception>

#include "core/rehearsal.h"

namespace torchops::cpu {

int64_t thread_count() {
  if (const Rehearsal* rehearsal = Rehearsal::current()) return rehearsal->threads();
  return torch::stable::get_num_threads();
}

void run_in_parallel(int64_t count, int64_t grain, RangeCall call, const void* body) {
  if (Rehearsal* rehearsal = Rehearsal::current()) return rehearsal->run(count, grain, call, body);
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
