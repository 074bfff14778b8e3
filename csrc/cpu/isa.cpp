#include "cpu/isa.h"

#include <atomic>
#include <stdexcept>

namespace torchops::cpu {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

Isa best_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

std::atomic<Isa> active{best_isa()};

}  // namespace

Isa active_isa() { return active.load(std::memory_order_relaxed); }

std::string active_isa_name() { return kNames[static_cast<int>(active_isa())]; }

std::vector<std::string> supported_isa_names() {
  std::vector<std::string> names;
  for (int level = static_cast<int>(best_isa()); level >= 0; --level)
    names.push_back(kNames[level]);
  return names;
}

void set_isa(const std::string& name) {
  std::string choices;
  for (int level = static_cast<int>(best_isa()); level >= 0; --level) {
    if (name == kNames[level]) return active.store(static_cast<Isa>(level));
    choices += std::string(kNames[level]) + (level ? ", " : "");
  }
  throw std::invalid_argument("TORCHOPS_ISA must be one that this CPU can run (" + choices +
                              "), got '" + name + "'");
}

bool is_intel() {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace torchops::cpu
