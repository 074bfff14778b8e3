#include "cpu/hardware.h"

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace torchops::cpu {
namespace {

#if defined(__x86_64__)

struct Leaf {
  uint32_t a = 0, b = 0, c = 0, d = 0;  // all 0 if the CPU has no such leaf

  explicit Leaf(uint32_t number, uint32_t part = 0) {
    __get_cpuid_count(number, part, &a, &b, &c, &d);
  }
};

template <class... Bit>
bool has(uint32_t bits, Bit... wanted) {
  return ((bits >> wanted & 1) && ...);
}

// The registers that the system saves when it switches threads. The others are switched off.
uint32_t saved_state() {
  if (!has(Leaf(1).c, 27)) return 0;  // OSXSAVE
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

Isa best_isa() {
  const uint32_t saved = saved_state(), extended = Leaf(7).b;
  const bool avx2 = has(saved, 1, 2) && has(Leaf(1).c, 12, 28, 29) &&  // FMA, AVX, F16C
                    has(extended, 5);
  const bool avx512 = has(saved, 5, 6, 7) && has(extended, 16, 17, 30, 31);  // F, DQ, BW, VL
  return !avx2 ? Isa::kBaseline : avx512 ? Isa::kAvx512 : Isa::kAvx2;
}

// A hypervisor, a sandbox or an old kernel may leave the tiles' registers switched off.
bool system_enables_tiles() {
  uint32_t saved = saved_state();
#if defined(__linux__)
  constexpr int kGetSupportedState = 0x1021;  // ARCH_GET_XCOMP_SUPP
  uint64_t supported = 0;
  if (syscall(SYS_arch_prctl, kGetSupportedState, &supported) != 0) return false;
  saved &= supported;
#endif
  return has(saved, 17, 18);  // their configuration and their data
}

NarrowUnits narrow_units() {
  const bool has_tiles = has(Leaf(7).d, 22), may_use_tiles = has_tiles && system_enables_tiles();
  // A CPU with tiles is no faster on its bfloat16 vectors than on floats.
  return {.bfloat16_vectors = !has_tiles && has(Leaf(7, 1).a, 5),
          .bfloat16_tiles = may_use_tiles,
          .half_tiles = may_use_tiles && has(Leaf(7, 1).a, 21)};
}

Hardware ask() {
  const Isa isa = best_isa();
  return {isa, Leaf(0).b == signature_INTEL_ebx,
          isa == Isa::kAvx512 ? narrow_units() : NarrowUnits{}};
}

#else

Hardware ask() { return {}; }

#endif

}  // namespace

const Hardware& hardware() {
  static const Hardware found = ask();
  return found;
}

}  // namespace torchops::cpu
