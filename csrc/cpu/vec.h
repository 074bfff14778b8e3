// Vectors as wide as the target's registers. They are the compiler's own vector types, so the
// arithmetic, comparison and ?: operators work on them, with scalars broadcast.
#pragma once

#include <cstring>
#include <utility>

#if defined(__x86_64__)
// GCC 12 warns about the deliberately undefined operands in its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/scalar.h"

#define TORCHOPS_INLINE [[gnu::always_inline]] inline

namespace torchops::TORCHOPS_TARGET {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorType {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorType<T, Lanes>::Type;

template <class V>
concept Vector = !std::is_class_v<V> && !std::is_pointer_v<V> && requires(V v) { (v + v)[0]; };
template <class V>
using ScalarOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(ScalarOf<V>);
template <class V>
inline constexpr bool kIsFloat = std::is_same_v<ScalarOf<V>, float>;

// The signed integer as wide as T: the lanes of comparisons and of lane indices.
template <class T>
using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using IntVec = Vec<Int<T>>;
template <class T>
using BitVec = Vec<std::make_unsigned_t<Int<T>>>;

template <class T>
TORCHOPS_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};  // x - 0 is x for every x, so this compiles to a bare broadcast
}

// 0, 1, 2, ...
template <class T>
TORCHOPS_INLINE IntVec<T> lane_indices() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return IntVec<T>{Lane...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// If either is NaN the result is `b`, as with the x86 instructions.
template <Vector V>
TORCHOPS_INLINE V max(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_max_pd(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#endif
  return a > b ? a : b;
}
template <Vector V>
TORCHOPS_INLINE V min(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_min_ps(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_min_ps(a, b);
#endif
  return a < b ? a : b;
}

// a * b + c, rounded once where the target can.
#if defined(__AVX512F__)
TORCHOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm512_fmadd_ps(a, b, c);
}
TORCHOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}
#elif defined(__AVX2__)
TORCHOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm256_fmadd_ps(a, b, c);
}
TORCHOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}
#elif defined(__aarch64__)
TORCHOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return vfmaq_f32(c, a, b);
}
TORCHOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return vfmaq_f64(c, a, b);
}
#else
template <Vector V>
TORCHOPS_INLINE V fma(V a, V b, V c) {
  return a * b + c;
}
#endif

// The bits of one vector's worth of S: half a register for 16-bit floats.
template <class S>
using Stored = Vec<std::conditional_t<kIs16BitFloat<S>, uint16_t, S>, kLanes<Compute<S>>>;

template <class S>
TORCHOPS_INLINE Vec<Compute<S>> widen(Stored<S> stored) {
  if constexpr (std::is_same_v<S, BFloat16>) {
    return (Vec<float>)(__builtin_convertvector(stored, Vec<uint32_t>) << 16);
  } else if constexpr (std::is_same_v<S, Half>) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)stored);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)stored);
#elif defined(__aarch64__)
    return vcvt_f32_f16((float16x4_t)stored);
#else
    Vec<float> wide{};
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      wide[lane] = std::bit_cast<Half>(uint16_t{stored[lane]});
    }
    return wide;
#endif
  } else {
    return stored;
  }
}

template <class S>
TORCHOPS_INLINE Stored<S> narrow(Vec<Compute<S>> wide) {
  if constexpr (std::is_same_v<S, BFloat16>) {
    const auto bits = (Vec<uint32_t>)wide;
    const auto rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(wide == wide ? rounded : broadcast(0x7fc0u), Stored<S>);
  } else if constexpr (std::is_same_v<S, Half>) {
#if defined(__AVX512F__)
    return (Stored<S>)_mm512_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (Stored<S>)_mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
    return (Stored<S>)vcvt_f16_f32(wide);
#else
    Stored<S> stored{};
    for (int lane = 0; lane < kLanes<float>; ++lane) stored[lane] = Half(wide[lane]).bits;
    return stored;
#endif
  } else {
    return wide;
  }
}

// Loads and stores need no alignment, and convert 16-bit floats to and from float.
template <class S>
TORCHOPS_INLINE Vec<Compute<S>> load(const S* source) {
  Stored<S> stored;
  std::memcpy(&stored, source, sizeof stored);
  return widen<S>(stored);
}

template <class S>
TORCHOPS_INLINE void store(S* target, Vec<Compute<S>> value) {
  const Stored<S> stored = narrow<S>(value);
  std::memcpy(static_cast<void*>(target), &stored, sizeof stored);
}

// Touches only the first `count` >= 0 elements, which may be more than a vector. Other lanes are 0.
template <class S>
TORCHOPS_INLINE Vec<Compute<S>> load_first(const S* source, int64_t count) {
  if (count >= kLanes<Compute<S>>) return load(source);
#if defined(__AVX512F__)
  const uint64_t bytes = (uint64_t{1} << count * sizeof(S)) - 1;
  if constexpr (kIs16BitFloat<S>) {
    return widen<S>((Stored<S>)_mm256_maskz_loadu_epi8(bytes, source));
  } else {
    return (Vec<S>)_mm512_maskz_loadu_epi8(bytes, source);
  }
#else
#if defined(__AVX2__)
  if constexpr (sizeof(S) >= 4) {
    const auto wanted = lane_indices<S>() < static_cast<Int<S>>(count);
    return (Vec<S>)_mm256_maskload_ps(reinterpret_cast<const float*>(source), (__m256i)wanted);
  }
#endif
  Stored<S> stored{};
  std::memcpy(&stored, source, count * sizeof(S) % sizeof stored);
  return widen<S>(stored);
#endif
}

template <class S>
TORCHOPS_INLINE void store_first(S* target, Vec<Compute<S>> value, int64_t count) {
  if (count >= kLanes<Compute<S>>) return store(target, value);
  const Stored<S> stored = narrow<S>(value);
#if defined(__AVX512F__)
  const uint64_t bytes = (uint64_t{1} << count * sizeof(S)) - 1;
  if constexpr (kIs16BitFloat<S>) {
    _mm256_mask_storeu_epi8(target, bytes, (__m256i)stored);
  } else {
    _mm512_mask_storeu_epi8(target, bytes, (__m512i)stored);
  }
#else
  std::memcpy(static_cast<void*>(target), &stored, count * sizeof(S) % sizeof stored);
#endif
}

// The first `count` < kLanes lanes of `value`, then `fill`.
template <Vector V>
TORCHOPS_INLINE V keep_first(V value, int64_t count, ScalarOf<V> fill) {
  using T = ScalarOf<V>;
  return lane_indices<T>() < static_cast<Int<T>>(count) ? value : broadcast(fill);
}

}  // namespace torchops::TORCHOPS_TARGET
