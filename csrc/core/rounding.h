// The one rule by which a float becomes an index.
#pragma once

#include "core/scalar.h"

namespace torchops {

enum class Rounding : int64_t { kExact, kTrunc, kFloor, kNearest };

// The whole number that `value` stands for, or NaN for a fraction under kExact. Ties go to even.
// V is double or a vector of doubles.
template <class V>
[[gnu::always_inline]] TORCHOPS_HOST_DEVICE inline V to_whole(V value, Rounding rounding) {
  // Doubles from 2^52 on are 1 apart: they are whole, and a sum that lands among them is rounded.
  const V zero{}, shift = value < 0 ? zero - 0x1p52 : zero + 0x1p52;
  const V nearest = value * value < 0x1p104 ? value + shift - shift : value;
  if (rounding == Rounding::kNearest) return nearest;
  if (rounding == Rounding::kExact) return nearest == value ? value : zero + __builtin_nan("");
  const V floor = nearest > value ? nearest - 1 : nearest;
  if (rounding == Rounding::kFloor) return floor;
  return value < 0 ? (floor < value ? floor + 1 : floor) : floor;
}

}  // namespace torchops
