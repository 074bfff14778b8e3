// Ways to share the tasks of a kernel between threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/thread_pool.h"

namespace torchops::cpu {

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

// Calls body(task) for every task in [0, count), on up to `threads` threads. With equal counts a
// task meets the same thread, and so the same cache, in every call.
template <class Body>
void parallel_tasks(int64_t count, int64_t threads, const Body& body) {
  parallel_for(count, (count + threads - 1) / threads, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) body(task);
  });
}

// Hands out its tasks in order to whichever thread asks next: for tasks of uneven cost.
class alignas(64) TaskQueue {
 public:
  explicit TaskQueue(Range tasks) : next_(tasks.begin), end_(tasks.end) {}
  explicit TaskQueue(int64_t count) : TaskQueue(Range{0, count}) {}

  // It also checks for an interrupt.
  bool pop(int64_t& task);

 private:
  std::atomic<int64_t> next_;
  int64_t end_;
};

}  // namespace torchops::cpu
