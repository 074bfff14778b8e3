// Questions about a run of staged values, whose length is in whole vectors.
#pragma once

#include "cpu/shuffle.h"

namespace torchops::TORCHOPS_TARGET {

// Whether map(x) is 0 or -0 for every value x.
template <class T, class Map>
TORCHOPS_INLINE bool all_map_to_zero(const T* values, int64_t count, Map map) {
  BitVec<T> bits{};
  for (int64_t i = 0; i < count; i += kLanes<T>) bits |= (BitVec<T>)map(load(values + i));
  return !any(bits << 1);
}

inline constexpr auto all_zero = [](const auto* values, int64_t count) {
  return all_map_to_zero(values, count, [](auto x) { return x; });
};

inline constexpr auto all_finite = [](const auto* values, int64_t count) {
  return all_map_to_zero(values, count, [](auto x) { return x - x; });
};

// So far from overflowing that no transform can make them.
inline constexpr auto all_moderate = [](const auto* values, int64_t count) {
  return all_map_to_zero(values, count, [](auto x) { return x * (1 << 24) - x * (1 << 24); });
};

}  // namespace torchops::TORCHOPS_TARGET
