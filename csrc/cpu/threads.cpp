#include "cpu/threads.h"

#include "core/interrupt.h"
#include "core/rehearsal.h"

namespace torchops::cpu {

bool TaskQueue::pop(int64_t& task) {
  check_interrupt();
  task = next_.fetch_add(1, std::memory_order_relaxed);
  if (task >= end_) return false;
  if (Rehearsal* rehearsal = Rehearsal::current()) rehearsal->count_queued_task();
  return true;
}

}  // namespace torchops::cpu
