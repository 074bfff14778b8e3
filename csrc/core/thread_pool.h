// Parallel loops on PyTorch's thread pool, so torch.set_num_threads holds. A loop inside another
// runs serially. An exception thrown by a body is rethrown to the caller.
#pragma once

#include <algorithm>
#include <cstdint>

namespace torchops::cpu {

int64_t thread_count();

using RangeCall = void (*)(const void* body, int64_t begin, int64_t end);

void run_in_parallel(int64_t count, int64_t grain, RangeCall call, const void* body);

// Calls body(begin, end) on one range of [0, count) per thread, each about `grain` long or more.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  if (count <= grain) return body(int64_t{0}, count);
  const auto call = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_in_parallel(count, std::max<int64_t>(grain, 1), call, &body);
}

}  // namespace torchops::cpu
