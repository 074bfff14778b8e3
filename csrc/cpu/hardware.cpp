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

// The compiler's tests include whether the system saves these registers.
Isa best_isa() {
  // Every CPU with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
}

// A hypervisor, a sandbox or an old kernel may leave the tiles' registers switched off.
bool system_enables_tiles() {
  constexpr uint32_t kTileState = 3 << 17;  // their configuration and their data
  uint32_t saved, high;
  asm volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
#if defined(__linux__)
  constexpr int kGetSupportedState = 0x1021;  // ARCH_GET_XCOMP_SUPP
  uint64_t supported = 0;
  if (syscall(SYS_arch_prctl, kGetSupportedState, &supported) != 0) return false;
  saved &= supported;
#endif
  return (saved & kTileState) == kTileState;
}

NarrowUnits narrow_units() {
  unsigned a, b, c, d;
  const bool has_tiles = __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> 22 & 1;
  if (!__get_cpuid_count(7, 1, &a, &b, &c, &d)) a = 0;
  const bool may_use_tiles = has_tiles && system_enables_tiles();
  // A CPU with tiles is no faster on its bfloat16 vectors than on floats.
  return {.bfloat16_vectors = !has_tiles && a >> 5 & 1,
          .bfloat16_tiles = may_use_tiles,
          .half_tiles = may_use_tiles && a >> 21 & 1};
}

Hardware ask() {
  __builtin_cpu_init();
  const Isa isa = best_isa();
  return {isa, __builtin_cpu_is("intel") != 0,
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
