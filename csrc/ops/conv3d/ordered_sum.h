// Sums whose order of additions does not depend on the number of threads.
#pragma once

#include <thread>
#include <vector>

#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

// Tasks that a weight gradient is cut into, where it is large enough: a count fixed in advance.
inline constexpr int64_t kSumTasks = 32;
// A slab has at most this many terms, which bounds the rounding error on a large volume.
inline constexpr int64_t kLongestSlab = 256;

// Each of `blocks` results is a sum of `terms` arrays, cut into `slabs`. A thread sums a slab on
// its own and then waits its turn to add it to the total, so memory does not grow with the slabs.
// Slabs are handed out in order, so the one waited for is always being worked on.
//
// make_worker() gives a thread an object with
//   std::span<T> sum(block, Range terms): whole vectors, at most `size` elements;
//   void finish(block): stores the result, which has taken the place of its last sum.
template <class T, class MakeWorker>
void ordered_sum(int64_t blocks, int64_t terms, int64_t slabs, int64_t size, int64_t threads,
                 const MakeWorker& make_worker) {
  slabs = std::clamp(slabs, ceil_div(terms, kLongestSlab), terms);
  const cpu::Buffer<T> totals(slabs > 1 ? blocks * size : 0);
  std::vector<std::atomic<int64_t>> turns(blocks);
  std::atomic<bool> failed{false};
  cpu::TaskQueue queue(blocks * slabs);

  const auto work = [&] {
    auto worker = make_worker();
    for (int64_t task; queue.pop(task);) {
      const int64_t slab = task / blocks, block = task % blocks;
      const auto sums = worker.sum(block, cpu::split(terms, slabs, slab));
      while (turns[block].load(std::memory_order_acquire) != slab) {
        if (failed) return;
        std::this_thread::yield();
      }
      const bool last = slab + 1 == slabs;
      if (slabs > 1) {
        T *const own = sums.data(), *const total = &totals[block * size];
        for (int64_t i = 0; i < std::ssize(sums); i += kLanes<T>) {
          store((last ? own : total) + i, slab ? load(total + i) + load(own + i) : load(own + i));
        }
      }
      turns[block].store(slab + 1, std::memory_order_release);
      if (last) worker.finish(block);
    }
  };
  threads = std::min(threads, blocks * slabs);
  cpu::parallel_tasks(threads, threads, [&](int64_t) {
    try {
      work();
    } catch (...) {
      failed = true;
      throw;
    }
  });
}

}  // namespace torchops::TORCHOPS_TARGET
