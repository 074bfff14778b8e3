#include "cpu/memory.h"

#include <cstdlib>
#include <new>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

#include "core/fresh_memory.h"
#include "pages/pages.h"

namespace torchops::cpu {
namespace {

constexpr int64_t kCacheLineBytes = 64;

}  // namespace

// Aligns within a plain malloc, which is several times quicker than an aligned one and reuses
// freed blocks better. The byte before the data holds its distance from the block's start, or 0 in
// a block of the pool's.
void* allocate(int64_t count, int64_t element_bytes) {
  if (count == 0) return nullptr;
  int64_t bytes;
  if (count < 0 || __builtin_mul_overflow(count, element_bytes, &bytes)) throw std::bad_alloc();
  const size_t size = static_cast<size_t>(bytes) + kCacheLineBytes;
  if (auto* block = static_cast<uint8_t*>(pages::take(size))) {
    block[kCacheLineBytes - 1] = 0;
    prepare_fresh_memory(block + kCacheLineBytes, bytes);
    return block + kCacheLineBytes;
  }
  auto* block = static_cast<uint8_t*>(std::malloc(size));
  if (!block && pages::release() > 0) block = static_cast<uint8_t*>(std::malloc(size));
  if (!block) throw std::bad_alloc();
  uint8_t* data = block + kCacheLineBytes - reinterpret_cast<uintptr_t>(block) % kCacheLineBytes;
  data[-1] = data - block;
  ASAN_POISON_MEMORY_REGION(data + bytes, kCacheLineBytes - data[-1]);
  ASAN_POISON_MEMORY_REGION(block, data - block);
  prepare_fresh_memory(data, bytes);
  return data;
}

void release(void* data) {
  auto* bytes = static_cast<uint8_t*>(data);
  ASAN_UNPOISON_MEMORY_REGION(bytes - 1, 1);
  if (bytes[-1] == 0) {
    pages::give_back(bytes - kCacheLineBytes);
  } else {
    std::free(bytes - bytes[-1]);
  }
}

}  // namespace torchops::cpu
