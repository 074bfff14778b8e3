// What AddressSanitizer has to be told about fibers and shared memory. Without it, only `jump` does
// anything.
#pragma once

#include <setjmp.h>

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#endif

// A function that is left by a jump never lifts the guards around its variables, so it gets none.
#define EMULATOR_ABANDONED_FRAME [[gnu::noinline, gnu::no_sanitize_address]]

namespace emulator {

struct Stack {
  const void* bottom;
  size_t bytes;
};

#if defined(__SANITIZE_ADDRESS__)

inline void departing_for(Stack next) {
  __sanitizer_start_switch_fiber(nullptr, next.bottom, next.bytes);
}

inline void arrived_from(Stack* last) {
  __sanitizer_finish_switch_fiber(nullptr, last ? &last->bottom : nullptr,
                                  last ? &last->bytes : nullptr);
}

// The sanitizer's own _longjmp makes a system call, and stops guarding the frames that it leaves,
// though a fiber comes back to them. So this is the C library's.
EMULATOR_ABANDONED_FRAME inline void jump(jmp_buf to) {
  static void* const plain = dlsym(dlopen("libc.so.6", RTLD_LAZY), "_longjmp");
  reinterpret_cast<void (*)(jmp_buf, int)>(plain)(to, 1);
}

// Any access to the range, a read too, is reported while this lives.
class OutOfBounds {
 public:
  OutOfBounds(const void* start, size_t bytes) : start_(start), bytes_(bytes) {
    __asan_poison_memory_region(start_, bytes_);
  }
  ~OutOfBounds() { __asan_unpoison_memory_region(start_, bytes_); }

 private:
  const void* start_;
  size_t bytes_;
};

#else

inline void departing_for(Stack) {}
inline void arrived_from(Stack*) {}
inline void jump(jmp_buf to) { _longjmp(to, 1); }

struct OutOfBounds {
  OutOfBounds(const void*, size_t) {}
};

#endif

}  // namespace emulator
