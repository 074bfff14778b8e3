#include "cpu/memory.h"

#include <atomic>
#include <cstring>
#include <new>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "core/scalar.h"

namespace torchops::cpu {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kHugePageBytes = 2 << 20;

std::atomic<bool> poison{false};

}  // namespace

void set_poison(bool enabled) { poison = enabled; }

void prepare_fresh_memory(void* data, int64_t bytes) {
#if defined(__linux__)
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t first = round_up(address, kHugePageBytes);
  const int64_t last = (address + bytes) / kHugePageBytes * kHugePageBytes;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
  if (bytes > 0 && poison.load(std::memory_order_relaxed)) std::memset(data, 0xff, bytes);
}

void* allocate(int64_t count, int64_t element_bytes) {
  if (count == 0) return nullptr;
  int64_t bytes;
  void* data;
  if (count < 0 || __builtin_mul_overflow(count, element_bytes, &bytes) ||
      posix_memalign(&data, kCacheLineBytes, bytes) != 0) {
    throw std::bad_alloc();
  }
  prepare_fresh_memory(data, bytes);
  return data;
}

}  // namespace torchops::cpu
