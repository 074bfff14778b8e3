// Scalar types and integer helpers, free of torch headers.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace torchops {

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// The upper half of a float. Narrowing rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// IEEE binary16: 5 exponent bits with bias 15, 10 fraction bits.
struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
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
  }
  operator float() const {
    const uint32_t size = bits & 0x7fff;
    const float magnitude = size >= 0x7c00  ? std::bit_cast<float>(size << 13 | 0x7f800000)
                            : size < 0x0400 ? size * 0x1p-24f
                                            : std::bit_cast<float>((size << 13) + (112u << 23));
    return bits & 0x8000 ? -magnitude : magnitude;
  }
};

template <class S>
inline constexpr bool kIs16BitFloat = std::is_same_v<S, BFloat16> || std::is_same_v<S, Half>;

// The type that arithmetic on values stored as S runs in.
template <class S>
using Compute = std::conditional_t<kIs16BitFloat<S>, float, S>;

}  // namespace torchops
