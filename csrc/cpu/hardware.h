// The one place that asks the CPU, and the system, what they have.
#pragma once

namespace torchops::cpu {

enum class Isa { kBaseline, kAvx2, kAvx512 };

// What multiplies 16-bit numbers faster than floats.
struct NarrowUnits {
  bool bfloat16_vectors = false;  // AVX512-BF16
  bool bfloat16_tiles = false;    // AMX-BF16
  bool half_tiles = false;        // AMX-FP16
};

struct Hardware {
  Isa best_isa = Isa::kBaseline;
  bool is_intel = false;
  NarrowUnits narrow;
};

const Hardware& hardware();

}  // namespace torchops::cpu
