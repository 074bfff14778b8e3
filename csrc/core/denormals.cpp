#include "core/denormals.h"

#include <utility>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace torchops {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 1 << 15 | 1 << 6;  // of results, and of operands
constexpr uint64_t kFlagBits = 0x3f;               // which say what has happened, and are no mode

uint64_t read_register() { return _mm_getcsr() & ~kFlagBits; }
void write_register(uint64_t bits) { _mm_setcsr(bits | (_mm_getcsr() & kFlagBits)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;

uint64_t read_register() {
  uint64_t bits;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void write_register(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
constexpr uint64_t kFlushBits = 0;

uint64_t read_register() { return 0; }
void write_register(uint64_t) {}
#endif

// Writing stalls the pipeline.
void enter(FloatMode mode) {
  if (mode != InFloatMode::current()) write_register(static_cast<uint64_t>(mode));
}

thread_local const InFloatMode* innermost = nullptr;

}  // namespace

InFloatMode::InFloatMode(FloatMode mode)
    : before_(current()), outer_(std::exchange(innermost, this)) {
  enter(mode);
}

InFloatMode::~InFloatMode() {
  enter(before_);
  innermost = outer_;
}

FloatMode InFloatMode::current() { return FloatMode{read_register()}; }

FloatMode InFloatMode::outermost() {
  const InFloatMode* scope = innermost;
  while (scope && scope->outer_) scope = scope->outer_;
  return scope ? scope->before_ : current();
}

FlushDenormals::FlushDenormals() : InFloatMode(FloatMode{read_register() | kFlushBits}) {}

}  // namespace torchops
