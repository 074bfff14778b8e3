#include "cpu/threads.h"

#include "core/rehearsal.h"

namespace torchops::cpu {

bool TaskQueue::pop(int64_t& task) {
  task = next_.fetch_add(1, std::memory_order_relaxed);
  if (Rehearsal* rehearsal = Rehearsal::current()) rehearsal->asked_queue(task < end_);
  return task < end_;
}

}  // namespace torchops::cpu
