// Puts the pool beneath PyTorch's CPU allocator, so that it also serves the ops between ours.
//
// That allocator is a C++ class whose layout changes between releases. But it gets and frees its
// memory through two plain functions, whose mangled names vouch for their signatures. So those two
// calls are redirected, and a trial shows whether a tensor really takes both.
#include "pages/pages.h"

#include <mutex>
#include <system_error>
#include <thread>

#include "core/tensor.h"
#include "pages/allowance.h"
#include "pages/pool.h"
#include "pages/system.h"

namespace torchops::pages {
namespace {

// A program can touch some tens of megabytes in this time.
constexpr std::chrono::milliseconds kWatchInterval{10};

struct Shared {
  std::mutex mutex;
  Pool pool;
  Allowance allowance;
  bool watched = false;
};
Shared& shared = *new Shared;  // never destroyed: tensors outlive static objects

// No allocator tells us when the rest of the program grows. So while pages lie unused, a thread
// looks.
void watch() {
  for (bool again = true; again;) {
    std::this_thread::sleep_for(kWatchInterval);
    const std::lock_guard lock(shared.mutex);
    shared.pool.trim(shared.allowance.review(shared.pool.take_stock(), process_memory()));
    again = shared.watched = shared.pool.spare_bytes() > 0;
  }
}

void start_watching() {
  try {
    std::thread(watch).detach();
    shared.watched = true;
  } catch (const std::system_error&) {
    shared.pool.trim(0);
  }
}

// A forked child, such as a DataLoader's worker, shares no spare pages and keeps none.
void start_child() {
  shared.watched = false;
  shared.pool.set_limit(0);
  shared.pool.trim(0);
  shared.mutex.unlock();
}

void* (*stock_allocate)(size_t);
void (*stock_free)(void*);
thread_local int calls_seen = 0;

void* allocate_tensor(size_t bytes) {
  ++calls_seen;
  if (void* const block = take(bytes)) return block;
  try {
    return stock_allocate(bytes);
  } catch (...) {
    if (release() == 0) throw;
  }
  return stock_allocate(bytes);
}

void free_tensor(void* block) {
  ++calls_seen;
  if (!give_back(block)) stock_free(block);
}

// Once and for good. The trial fails where someone has put another allocator in place of PyTorch's.
bool install() {
  const auto make_and_free = [] { empty(Checks("keep_memory"), {1}, ScalarType::Byte); };
  make_and_free();  // a loader may bind a function only at its first call
  if (!redirect("libc10.so", "_ZN3c108free_cpuEPv", free_tensor, stock_free) ||
      !redirect("libc10.so", "_ZN3c109alloc_cpuEm", allocate_tensor, stock_allocate)) {
    return false;
  }
  calls_seen = 0;
  make_and_free();
  if (calls_seen != 2) return false;
  around_fork([] { shared.mutex.lock(); }, [] { shared.mutex.unlock(); }, start_child);
  return true;
}

}  // namespace

bool keep(size_t limit, size_t container) {
  if (limit > 0) {
    static const bool installed = install();
    if (!installed) return false;
  }
  const std::lock_guard lock(shared.mutex);
  shared.allowance.container = container;
  shared.pool.set_limit(limit);
  return true;
}

size_t release() {
  const std::lock_guard lock(shared.mutex);
  return shared.pool.trim(0);
}

void* take(size_t bytes) {
  if (!shared.pool.may_serve(bytes)) return nullptr;
  const std::lock_guard lock(shared.mutex);
  return shared.pool.take(bytes);
}

bool give_back(void* block) {
  if (!shared.pool.may_own(block)) return false;
  const std::lock_guard lock(shared.mutex);
  if (!shared.pool.give_back(block)) return false;
  if (!shared.watched && shared.pool.spare_bytes() > 0) start_watching();
  return true;
}

}  // namespace torchops::pages
