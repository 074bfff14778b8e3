// Shares long searches between threads, a sequence to each.
#pragma once

#include <numeric>
#include <span>

#include "cpu/threads.h"

namespace torchops {

// Calls work(queue) on each thread that is worth waking. The queue hands out the sequences.
template <class Work>
void share_searches(std::span<const int64_t> lengths, int64_t frame_cost, const Work& work) {
  constexpr int64_t kWorkPerThread = 1 << 15;
  const int64_t count = lengths.size(), frames = std::reduce(lengths.begin(), lengths.end());
  if (count == 0) return;
  const int64_t threads = std::min(cpu::threads_for(frames * frame_cost, kWorkPerThread), count);
  cpu::TaskQueue queue(count);
  cpu::parallel_tasks(threads, threads, [&](int64_t) { work(queue); });
}

}  // namespace torchops
