// Scalar types and integer helpers, free of torch headers. CUDA kernels may call anything that is
// constexpr or marked TORCHOPS_HOST_DEVICE.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#if defined(__CUDACC__)
#define TORCHOPS_HOST_DEVICE __host__ __device__
#else
#define TORCHOPS_HOST_DEVICE
#endif

namespace torchops {

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// The upper half of a float. Narrowing rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  TORCHOPS_HOST_DEVICE explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  TORCHOPS_HOST_DEVICE operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// IEEE binary16: 5 exponent bits with bias 15, 10 fraction bits.
struct Half {
  uint16_t bits;

  Half() = default;
  TORCHOPS_HOST_DEVICE explicit Half(float value) {
#if defined(__CUDA_ARCH__)
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t size = wide & 0x7fffffff;
    const auto magnitude = std::bit_cast<float>(size);
    if (value != value) {
      bits = 0x7e00;
    } else if (magnitude >= 65520.0f) {
      bits = 0x7c00;
    } else if (magnitude < 0x1p-14f) {  // floats next to 0.5 are spaced like subnormal halves
      bits = std::bit_cast<uint32_t>(magnitude + 0.5f) - std::bit_cast<uint32_t>(0.5f);
    } else {
      bits = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    }
    bits |= wide >> 16 & 0x8000;
#endif
  }
  TORCHOPS_HOST_DEVICE operator float() const {
#if defined(__CUDA_ARCH__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t size = bits & 0x7fff;
    const float magnitude = size >= 0x7c00  ? std::bit_cast<float>(size << 13 | 0x7f800000)
                            : size < 0x0400 ? size * 0x1p-24f
                                            : std::bit_cast<float>((size << 13) + (112u << 23));
    return bits & 0x8000 ? -magnitude : magnitude;
#endif
  }
};

template <class S>
inline constexpr bool kIs16BitFloat = std::is_same_v<S, BFloat16> || std::is_same_v<S, Half>;

// The type that arithmetic on values stored as S runs in.
template <class S>
using Compute = std::conditional_t<kIs16BitFloat<S>, float, S>;

#define TORCHOPS_FOR_EACH_FLOAT(APPLY) APPLY(float) APPLY(double) APPLY(BFloat16) APPLY(Half)

}  // namespace torchops
