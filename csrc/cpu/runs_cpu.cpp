#include "cpu/runs.h"

#include "cpu/vec.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kCacheLineBytes = 64;

// Without lists the two axes are alike: merge them, or put the one with shorter strides inside.
Runs simplified(Runs runs) {
  Axis &steps = runs.steps, &run = runs.run;
  if (!runs.to_list && steps.size > 1) {
    if (run.size == 1 || steps.to + steps.from < run.to + run.from) std::swap(steps, run);
    if (steps.continues(run)) run.size *= std::exchange(steps.size, 1);
  }
  if (run.size == 1) run.to = run.from = 1;
  return runs;
}

// Calls move(to, from) at the start of each run. Listed runs are scattered, so the first
// `prefetched` bytes of each are asked for well ahead.
template <class Target, class Source, class Move>
void for_each_run(Target* target, const Source* source, const Runs& runs, int64_t prefetched,
                  Move move) {
  constexpr int64_t kAhead = 12, kMostBytes = 8 * kCacheLineBytes;
  const auto [count, to, from] = runs.steps;
  const int64_t *to_list = runs.to_list, *from_list = runs.from_list;
  if (!to_list) {
    for (int64_t i = 0; i < count; ++i) move(target + i * to, source + i * from);
    return;
  }
  prefetched = std::min(prefetched, kMostBytes);
  for (int64_t i = 0; i < count; ++i) {
    if (prefetched >= kCacheLineBytes && i + kAhead < count) {
      const auto* next_to = reinterpret_cast<const char*>(target + to_list[i + kAhead] * to);
      const auto* next_from = reinterpret_cast<const char*>(source + from_list[i + kAhead] * from);
      for (int64_t byte = 0; byte < prefetched; byte += kCacheLineBytes) {
        __builtin_prefetch(next_to + byte, /*write=*/1);
        __builtin_prefetch(next_from + byte);
      }
    }
    move(target + to_list[i] * to, source + from_list[i] * from);
  }
}

// From here on strides count bytes.

// Runs of Bytes to 2 * Bytes, as two moves that may overlap.
template <int Bytes>
void copy_short(char* target, const char* source, const Runs& runs, int64_t bytes) {
  if (bytes == Bytes) {
    return for_each_run(target, source, runs, Bytes,
                        [](char* to, const char* from) { std::memcpy(to, from, Bytes); });
  }
  for_each_run(target, source, runs, bytes, [tail = bytes - Bytes](char* to, const char* from) {
    std::memcpy(to, from, Bytes);
    std::memcpy(to + tail, from + tail, Bytes);
  });
}

void copy_contiguous(char* target, const char* source, const Runs& runs, int64_t bytes) {
  if (bytes < 2) return copy_short<1>(target, source, runs, bytes);
  if (bytes < 4) return copy_short<2>(target, source, runs, bytes);
  if (bytes < 8) return copy_short<4>(target, source, runs, bytes);
  if (bytes < 16) return copy_short<8>(target, source, runs, bytes);
  if (bytes < 32) return copy_short<16>(target, source, runs, bytes);
  if (bytes < 64) return copy_short<32>(target, source, runs, bytes);
  if (bytes <= 128) return copy_short<64>(target, source, runs, bytes);
  for_each_run(target, source, runs, bytes,
               [bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
}

template <int Bytes>
void copy_strided(char* target, const char* source, const Runs& runs) {
  const Axis run = runs.run;
  for_each_run(target, source, runs, 0, [run](char* __restrict to, const char* __restrict from) {
    if (run.to == Bytes && run.from == 0) {
      for (int64_t k = 0; k < run.size; ++k) std::memcpy(to + k * Bytes, from, Bytes);
    } else {
      for (int64_t k = 0; k < run.size; ++k) {
        std::memcpy(to + k * run.to, from + k * run.from, Bytes);
      }
    }
  });
}

template <class Target, class Source>
TORCHOPS_INLINE void add(Target& to, Source from) {
  using T = Compute<Target>;
  to = Target(static_cast<T>(static_cast<T>(to) + static_cast<T>(from)));
}

template <class Target, class Source>
TORCHOPS_INLINE void add_contiguous(Target* __restrict to, const Source* __restrict from,
                                    int64_t size) {
  using T = Compute<Target>;
  int64_t k = 0;
  if constexpr (std::is_floating_point_v<T> && std::is_same_v<T, Compute<Source>>) {
    for (; k + kLanes<T> <= size; k += kLanes<T>) store(to + k, load(to + k) + load(from + k));
  }
  for (; k < size; ++k) add(to[k], from[k]);
}

}  // namespace

void copy_runs(void* target, const void* source, int64_t element_bytes, const Runs& given) {
  Runs runs = simplified(given);
  const bool contiguous = runs.run.to == 1 && runs.run.from == 1;
  for (Axis* axis : {&runs.steps, &runs.run}) {
    axis->to *= element_bytes;
    axis->from *= element_bytes;
  }
  auto* to = static_cast<char*>(target);
  const auto* from = static_cast<const char*>(source);
  if (contiguous) return copy_contiguous(to, from, runs, runs.run.size * element_bytes);
  if (element_bytes == 1) return copy_strided<1>(to, from, runs);
  if (element_bytes == 2) return copy_strided<2>(to, from, runs);
  if (element_bytes == 4) return copy_strided<4>(to, from, runs);
  if (element_bytes == 8) return copy_strided<8>(to, from, runs);
  copy_strided<16>(to, from, runs);
}

template <class Target, class Source>
void add_runs(Target* target, const Source* source, const Runs& given) {
  const Runs runs = simplified(given);
  const Axis run = runs.run;
  if (run.size == 1) {
    for_each_run(target, source, runs, 0, [](Target* to, const Source* from) { add(*to, *from); });
  } else if (run.to == 1 && run.from == 1) {
    for_each_run(target, source, runs, run.size * sizeof(Source),
                 [run](Target* to, const Source* from) { add_contiguous(to, from, run.size); });
  } else {
    for_each_run(target, source, runs, 0, [run](Target* __restrict to, const Source* from) {
      if (run.to == 1 && run.from == 0) {
        for (int64_t k = 0; k < run.size; ++k) add(to[k], *from);
      } else {
        for (int64_t k = 0; k < run.size; ++k) add(to[k * run.to], from[k * run.from]);
      }
    });
  }
}

#define INSTANTIATE(S) template void add_runs(S*, const S*, const Runs&);
TORCHOPS_FOR_EACH_SUMMAND(INSTANTIATE)
template void add_runs(float*, const BFloat16*, const Runs&);
template void add_runs(float*, const Half*, const Runs&);
template void add_runs(BFloat16*, const float*, const Runs&);
template void add_runs(Half*, const float*, const Runs&);
template void add_runs(double*, const float*, const Runs&);

}  // namespace torchops::TORCHOPS_TARGET
