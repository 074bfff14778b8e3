#include "core/fresh_memory.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "core/scalar.h"

namespace torchops {
namespace {

[[maybe_unused]] constexpr int64_t kHugePageBytes = 2 << 20;

std::atomic<bool> poison{false};

[[maybe_unused]] const bool kWantHugePages = [] {
  const char* choice = std::getenv("TORCHOPS_HUGE_PAGES");
  return !choice || std::strcmp(choice, "0") != 0;
}();

}  // namespace

void set_poison(bool enabled) { poison = enabled; }

void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(__linux__)
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t first = round_up(address, kHugePageBytes);
  const int64_t last = (address + bytes) / kHugePageBytes * kHugePageBytes;
  if (first < last && kWantHugePages) {
    madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
  }
#endif
}

void prepare_fresh_memory(void* data, int64_t bytes) {
  ask_for_huge_pages(data, bytes);
  if (bytes > 0 && poison.load(std::memory_order_relaxed)) std::memset(data, 0xff, bytes);
}

}  // namespace torchops
