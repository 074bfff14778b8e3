// Packs: the elements that one thread loads, adds and stores at once.
#pragma once

#include "cuda/launch.cuh"

namespace torchops::cuda {

inline constexpr int kWidestAccess = 16;  // bytes

template <class S, int K>
struct alignas(K * sizeof(S) < kWidestAccess ? K * sizeof(S) : kWidestAccess) Pack {
  S lanes[K];
};

template <class S>
inline constexpr int kCopyPack = kWidestAccess / sizeof(S);
// Sums of integers are too rare to be worth a second kernel each.
template <class S>
inline constexpr int kSumPack = std::is_integral_v<S> ? 1 : kCopyPack<S>;

// K elements, or K times the same one.
template <int K, class S>
__device__ Pack<S, K> load(const S* from, bool repeats = false) {
  if (!repeats) return *reinterpret_cast<const Pack<S, K>*>(from);
  Pack<S, K> pack;
  for (int k = 0; k < K; ++k) pack.lanes[k] = *from;
  return pack;
}

template <class S, int K>
__device__ void store(S* to, Pack<S, K> pack) {
  *reinterpret_cast<Pack<S, K>*>(to) = pack;
}

template <class To, class From, int K>
__device__ Pack<To, K> convert(Pack<From, K> pack) {
  Pack<To, K> result;
  for (int k = 0; k < K; ++k) result.lanes[k] = static_cast<To>(pack.lanes[k]);
  return result;
}

// Bools are or-ed.
template <class T, class S, int K>
__device__ void operator+=(Pack<T, K>& sum, Pack<S, K> term) {
  for (int k = 0; k < K; ++k) {
    sum.lanes[k] = static_cast<T>(sum.lanes[k] + static_cast<T>(term.lanes[k]));
  }
}

struct alignas(16) Bytes16 {
  uint64_t halves[2];
};

// Copies only move bits, so they call body(S{}) with one type for each size of element.
template <class Body>
void dispatch_size(int64_t element_bytes, Body body) {
  if (element_bytes == 1) return body(uint8_t{});
  if (element_bytes == 2) return body(uint16_t{});
  if (element_bytes == 4) return body(uint32_t{});
  if (element_bytes == 8) return body(uint64_t{});
  body(Bytes16{});
}

}  // namespace torchops::cuda
