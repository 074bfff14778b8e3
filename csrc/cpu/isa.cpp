#include "cpu/isa.h"

#include <atomic>
#include <stdexcept>

namespace torchops::cpu {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

std::atomic<Isa> active{hardware().best_isa};

}  // namespace

Isa active_isa() { return active.load(std::memory_order_relaxed); }

std::string active_isa_name() { return kNames[static_cast<int>(active_isa())]; }

std::vector<std::string> supported_isa_names() {
  std::vector<std::string> names;
  for (int level = static_cast<int>(hardware().best_isa); level >= 0; --level)
    names.push_back(kNames[level]);
  return names;
}

void set_isa(const std::string& name) {
  std::string choices;
  for (int level = static_cast<int>(hardware().best_isa); level >= 0; --level) {
    if (name == kNames[level]) return active.store(static_cast<Isa>(level));
    choices += std::string(kNames[level]) + (level ? ", " : "");
  }
  throw std::invalid_argument("TORCHOPS_ISA must be one that this CPU can run (" + choices +
                              "), got '" + name + "'");
}

NarrowUnits active_narrow_units() {
  return active_isa() == Isa::kAvx512 ? hardware().narrow : NarrowUnits{};
}

}  // namespace torchops::cpu
