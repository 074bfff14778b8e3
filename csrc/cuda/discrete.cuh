// Reads discrete inputs in a kernel, asserting what the host checks of those that it can see.
#pragma once

#include "cuda/discrete.h"
#include "cuda/launch.cuh"

namespace torchops::cuda {

// Calls visit(value) with the element as an int64_t, a uint64_t or a double.
template <class Visit>
__device__ auto visit_element(DiscreteArray array, int64_t position, Visit visit) {
  using Kind = DiscreteArray::Kind;
  const auto at = [&](auto type) {
    return static_cast<const decltype(type)*>(array.data)[position];
  };
  const int bytes = array.element_bytes;
  if (array.kind == Kind::kSigned) {
    return visit(bytes == 8   ? at(int64_t{})
                 : bytes == 4 ? at(int32_t{})
                 : bytes == 2 ? at(int16_t{})
                              : at(int8_t{}));
  }
  if (array.kind == Kind::kUnsigned) {
    return visit(bytes == 8   ? at(uint64_t{})
                 : bytes == 4 ? at(uint32_t{})
                 : bytes == 2 ? uint32_t{at(uint16_t{})}
                              : uint32_t{at(uint8_t{})});
  }
  return visit(array.kind == Kind::kBFloat16 ? static_cast<float>(at(BFloat16{}))
               : bytes == 2                  ? static_cast<float>(at(Half{}))
               : bytes == 4                  ? at(float{})
                                             : at(double{}));
}

__device__ inline int64_t read_whole(DiscreteArray array, int64_t position) {
  return visit_element(array, position, [](auto value) {
    if constexpr (std::is_same_v<decltype(value), double>) {
      assert(fabs(value) < 0x1p63 && value == trunc(value) &&
             "torchops: a discrete input must be a finite whole number");
    } else if constexpr (std::is_same_v<decltype(value), uint64_t>) {
      assert(value >> 63 == 0 && "torchops: a discrete input must be below 2^63");
    }
    return static_cast<int64_t>(value);
  });
}

// Called by a whole warp: how many of a row's tokens come before its first negative one. What
// follows that may be anything.
__device__ inline int64_t count_tokens(DiscreteArray tokens, int64_t first, int64_t width) {
  const auto is_negative = [](auto token) { return static_cast<double>(token) < 0; };
  for (int64_t start = 0; start < width; start += kWarpSize) {
    const int64_t i = start + lane();
    const bool ends = i < width && visit_element(tokens, first + i, is_negative);
    if (const unsigned lanes = __ballot_sync(kWholeWarp, ends)) {
      const int64_t count = start + __ffs(lanes) - 1;
      read_whole(tokens, first + count);
      return count;
    }
  }
  return width;
}

// `limit` itself when there are no lengths.
__device__ inline int64_t read_length(DiscreteArray lengths, int64_t b, int64_t limit) {
  if (!lengths.data) return limit;
  const int64_t length = read_whole(lengths, b);
  assert(0 <= length && length <= limit && "torchops: a length must lie within its axis");
  return length;
}

__device__ inline bool read_flag(DiscreteArray mask, int64_t position, bool when_absent) {
  if (!mask.data) return when_absent;
  const int64_t flag = read_whole(mask, position);
  assert((flag == 0 || flag == 1) && "torchops: a mask must hold only 0 and 1");
  return flag == 1;
}

}  // namespace torchops::cuda
