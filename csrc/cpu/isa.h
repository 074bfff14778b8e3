// Run-time choice of instruction set. Every *_cpu.cpp is compiled once per set, with
// TORCHOPS_TARGET naming the namespace that all of its code must live in.
#pragma once

#include <string>
#include <vector>

#include "cpu/hardware.h"

namespace torchops::cpu {

Isa active_isa();
std::string active_isa_name();
std::vector<std::string> supported_isa_names();  // best first
void set_isa(const std::string& name);
NarrowUnits active_narrow_units();  // none under a set narrower than AVX-512

}  // namespace torchops::cpu

// Declares kernels in every target's namespace.
#define TORCHOPS_CPU_KERNELS(...) \
  namespace baseline {            \
  __VA_ARGS__                     \
  }                               \
  namespace avx2 {                \
  __VA_ARGS__                     \
  }                               \
  namespace avx512 {              \
  __VA_ARGS__                     \
  }

// The active target's build of a kernel: TORCHOPS_ON_CPU(kernel<T>)(problem).
#if defined(__x86_64__)
#define TORCHOPS_ON_CPU(...)                                     \
  (cpu::active_isa() == cpu::Isa::kAvx512 ? &avx512::__VA_ARGS__ \
   : cpu::active_isa() == cpu::Isa::kAvx2 ? &avx2::__VA_ARGS__   \
                                          : &baseline::__VA_ARGS__)
#else
#define TORCHOPS_ON_CPU(...) (&baseline::__VA_ARGS__)
#endif
