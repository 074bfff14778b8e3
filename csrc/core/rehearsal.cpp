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

std::vector<RehearsedLoop> Rehearsal::end() {
  const auto finished = std::move(running);
  return finished ? std::move(finished->loops_) : std::vector<RehearsedLoop>{};
}

void Rehearsal::run(int64_t count, int64_t grain, RangeCall call, const void* body) {
  if (in_loop_) {
    ++nested_;
    call(body, 0, count);
    --nested_;
    return;
  }
  const int64_t threads = std::min(threads_, (count + grain - 1) / grain);
  const int64_t share = (count + threads - 1) / threads;
  RehearsedLoop& loop = loops_.emplace_back();
  in_loop_ = true;
  for (int64_t begin = 0; begin < count; begin += share) {
    loop.shares.push_back(0);
    in_task_ = false;
    mark_ = Clock::now();
    call(body, begin, std::min(begin + share, count));
    charge_elapsed();
  }
  in_loop_ = false;
}

void Rehearsal::asked_queue(bool got_task) {
  if (!in_loop_ || nested_ || !(got_task || in_task_)) return;
  charge_elapsed();
  in_task_ = got_task;
  if (got_task) loops_.back().queued.push_back(0);
}

void Rehearsal::charge_elapsed() {
  const auto now = Clock::now();
  RehearsedLoop& loop = loops_.back();
  (in_task_ ? loop.queued : loop.shares).back() +=
      std::chrono::duration<double>(now - std::exchange(mark_, now)).count();
}

}  // namespace torchops::cpu
