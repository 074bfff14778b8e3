#include "cpu/threads.h"

#include <torch/csrc/stable/ops.h>

#include <exception>

namespace torchops::cpu {

int64_t thread_count() { return torch::stable::get_num_threads(); }

void run_in_parallel(int64_t count, int64_t grain, void (*call)(const void*, int64_t, int64_t),
                     const void* body) {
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
