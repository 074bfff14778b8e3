// Two ways to share tasks between threads: independent ones, and the terms of a sum whose order
// must not depend on the number of threads.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {

// Enough that threads of uneven speed finish together.
inline constexpr int64_t kTasksPerThread = 8;

// Calls run(task) for every task in [0, count) on the object that make_worker() gives each thread.
// A thread goes through a range of its own, where neighbours share memory, then helps with the
// rest.
template <class MakeWorker>
void share_tasks(int64_t count, int64_t threads, const MakeWorker& make_worker) {
  threads = std::min(threads, count);
  std::deque<cpu::TaskQueue> queues;
  for (int64_t owner = 0; owner < threads; ++owner)
    queues.emplace_back(cpu::split(count, threads, owner));
  cpu::parallel_tasks(threads, threads, [&](int64_t thread) {
    auto worker = make_worker();
    for (int64_t turn = 0; turn < threads; ++turn)
      for (int64_t task; queues[(thread + turn) % threads].pop(task);) worker.run(task);
  });
}

// Tasks that a weight gradient is cut into, where it is large enough: a count fixed in advance.
inline constexpr int64_t kSumTasks = 64;
// A slab has at most this many terms, which bounds the rounding error on a large volume.
inline constexpr int64_t kLongestSlab = 256;

// The sum of arrays that arrive in any order, added in the order of their numbers.
template <class T>
class OrderedTotal {
 public:
  int64_t added() const { return added_; }

  // Once all `count` are in, returns true and leaves the total in `values`.
  bool add(int64_t number, int64_t count, std::span<T> values) {
    if (count == 1) return true;
    const std::lock_guard lock(mutex_);
    if (number == 0 || number != added_) {
      cpu::Buffer<T>& copy = number == 0 ? total_ : early_[number];
      copy = cpu::Buffer<T>(values.size());
      std::ranges::copy(values, copy.data());
      if (number != 0) return false;
    } else {
      accumulate(values.data(), values.size());
    }
    while (const auto next = early_.extract(++added_))
      accumulate(next.mapped().data(), values.size());
    if (added_ < count) return false;
    std::copy_n(total_.data(), values.size(), values.data());
    total_ = {};
    return true;
  }

 private:
  void accumulate(const T* values, int64_t size) {
    T* const total = total_.data();
    for (int64_t i = 0; i < size; i += kLanes<T>)
      store(total + i, load(total + i) + load(values + i));
  }

  std::mutex mutex_;
  std::atomic<int64_t> added_{0};
  cpu::Buffer<T> total_;
  std::map<int64_t, cpu::Buffer<T>> early_;
};

// Each of `blocks` results is a sum of `terms` arrays, cut into `slabs`. A thread sums a slab on
// its own and hands it to the total. It waits if it gets far ahead, so memory does not grow with
// the slabs; they are handed out in order, so the one waited for is always being worked on.
//
// make_worker() gives a thread an object with
//   std::span<T> sum(block, Range terms): whole vectors;
//   void finish(block): stores the result, which has taken the place of its last sum.
template <class T, class MakeWorker>
void ordered_sum(int64_t blocks, int64_t terms, int64_t slabs, int64_t threads,
                 const MakeWorker& make_worker) {
  slabs = std::clamp(slabs, ceil_div(terms, kLongestSlab), terms);
  threads = std::min(threads, blocks * slabs);
  std::vector<OrderedTotal<T>> totals(blocks);
  std::atomic<bool> failed{false};
  cpu::TaskQueue queue(blocks * slabs);

  const auto work = [&] {
    auto worker = make_worker();
    for (int64_t task; queue.pop(task);) {
      const int64_t slab = task / blocks, block = task % blocks;
      const auto sums = worker.sum(block, cpu::split(terms, slabs, slab));
      while (slab > totals[block].added() + threads) {
        if (failed) return;
        std::this_thread::yield();
      }
      if (totals[block].add(slab, slabs, sums)) worker.finish(block);
    }
  };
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
