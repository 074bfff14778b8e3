#include "core/rehearsal.h"

#include <memory>
#include <stdexcept>
#include <utility>

namespace torchops::cpu {
namespace {

thread_local std::unique_ptr<Rehearsal> running;

}  // namespace

Rehearsal* Rehearsal::current() { return running.get(); }

void Rehearsal::begin(int64_t threads) {
  if (threads < 1) throw std::invalid_argument("a rehearsal needs at least one thread");
  running = std::make_unique<Rehearsal>();
  running->threads_ = threads;
}

std::vector<int64_t> Rehearsal::end() {
  const auto finished = std::move(running);
  return finished ? std::move(finished->tasks_) : std::vector<int64_t>{};
}

void Rehearsal::run(int64_t count, int64_t grain, RangeCall call, const void* body) {
  const int64_t threads = depth_++ ? 1 : std::min(threads_, (count + grain - 1) / grain);
  const int64_t share = (count + threads - 1) / threads;
  for (int64_t begin = 0; begin < count; begin += share) {
    call(body, begin, std::min(begin + share, count));
  }
  if (--depth_) return;
  tasks_.push_back(queued_ ? std::exchange(queued_, 0) : (count + share - 1) / share);
}

}  // namespace torchops::cpu
