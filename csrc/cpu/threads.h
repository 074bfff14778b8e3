// Parallel loops on PyTorch's thread pool, so torch.set_num_threads holds. A loop inside another
// runs serially. An exception thrown by a body is rethrown to the caller.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace torchops::cpu {

int64_t thread_count();

// The threads worth waking for `work` units, when one is worth waking for `grain` of them.
inline int64_t threads_for(int64_t work, int64_t grain) {
  return work < 2 * grain ? 1 : std::min(work / grain, thread_count());
}

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Part `part` of [0, count) cut into `parts` nearly equal ranges.
inline Range split(int64_t count, int64_t parts, int64_t part) {
  const int64_t size = count / parts, longer = count % parts;
  return {part * size + std::min(part, longer), (part + 1) * size + std::min(part + 1, longer)};
}

void run_in_parallel(int64_t count, int64_t grain, void (*call)(const void*, int64_t, int64_t),
                     const void* body);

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

// Calls body(task) for every task in [0, count), on up to `threads` threads. With equal counts a
// task meets the same thread, and so the same cache, in every call.
template <class Body>
void parallel_tasks(int64_t count, int64_t threads, const Body& body) {
  parallel_for(count, (count + threads - 1) / threads, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) body(task);
  });
}

// Hands out [0, count) in order to whichever thread asks next: for tasks of uneven cost.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t count) : count_(count) {}

  bool pop(int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  int64_t count_;
  std::atomic<int64_t> next_{0};
};

}  // namespace torchops::cpu
