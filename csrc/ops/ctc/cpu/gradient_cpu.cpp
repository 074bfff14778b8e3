// Expands the forward pass's records to a dense gradient, writing each element once.
#include <bit>
#include <cmath>

#include "core/denormals.h"
#include "cpu/memory.h"
#include "cpu/shuffle.h"
#include "cpu/threads.h"
#include "cpu/vec_math.h"
#include "ops/ctc/ctc.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kElementsPerThread = 1 << 14;

// The slot with most of the posterior, or else `size`; and the sum of the other slots.
template <class T>
std::pair<int64_t, T> find_likeliest(const T* posteriors, int64_t size) {
  int64_t likeliest = size;
  Vec<T> rest{};
  for (int64_t slot = 0; slot < size; slot += kLanes<T>) {
    const Vec<T> values = load_first(posteriors + slot, size - slot);
    const auto is_most = values > T(0.625);  // clear of a half, which two may reach by rounding
    if (const unsigned lanes = lane_bits(is_most)) likeliest = slot + std::countr_zero(lanes);
    rest += is_most ? Vec<T>{} : values;
  }
  return {likeliest, sum_lanes(rest)};
}

template <class S, class T = Compute<S>>
void frame_gradient(const CtcGradient<S>& problem, int64_t t, int64_t b, T* row) {
  const CtcSequence& sequence = problem.sequences[b];
  const int64_t classes = problem.classes;
  const T* record = problem.saved + sequence.record(t);
  const T weight = problem.weights[b];
  const T shift = record[CtcSequence::kShift], others = record[CtcSequence::kOthers];
  const S* scores =
      problem.scores.data && others != kInfinity<T> ? problem.scores.row(t, b) : nullptr;
  if (scores) {
    const T scale = weight / (1 + others);
    int64_t c = 0;
    for (; c + kLanes<T> <= classes; c += kLanes<T>) {
      store(row + c, exp(load(scores + c) - shift) * scale);
    }
    if (c < classes) {
      store_first(row + c, exp(load_first(scores + c, classes - c) - shift) * scale, classes - c);
    }
  } else {
    std::fill_n(row, classes, T(0));
  }
  const T* posteriors = record + CtcSequence::kPosteriors;
  const int64_t size = sequence.alphabet_size;
  // An infinite loss may send back an infinite weight, which must not turn its zeros into NaN.
  if (!std::isfinite(weight) && std::count(posteriors, posteriors + size, T(0)) == size) return;
  for (int64_t slot = 0; slot < size; ++slot) {
    row[sequence.alphabet[slot]] -= weight * posteriors[slot];
  }
  if (!scores || !is_confident(others)) return;
  const auto [likeliest, rest] = find_likeliest(posteriors, size);
  if (likeliest < size && T(scores[sequence.alphabet[likeliest]]) == shift) {
    row[sequence.alphabet[likeliest]] = weight * gradient_at_peak(others, rest);
  }
}

}  // namespace

template <class S>
void ctc_gradient(const CtcGradient<S>& problem) {
  using T = Compute<S>;
  const FlushDenormals flush;
  const int64_t classes = problem.classes;
  const bool batch_first = problem.result.batch_stride > problem.result.frame_stride;
  const int64_t inner = batch_first ? problem.frames : problem.batch;
  const int64_t rows = problem.frames * problem.batch;
  cpu::parallel_for(rows, ceil_div(kElementsPerThread, classes), [&](int64_t begin, int64_t end) {
    const cpu::Buffer<T> wide(kIs16BitFloat<S> ? classes : 0);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t t = batch_first ? index % inner : index / inner;
      const int64_t b = batch_first ? index / inner : index % inner;
      S* row = problem.result.row(t, b);
      if (t >= problem.sequences[b].frames) {
        std::fill_n(row, classes, S(0));
      } else if constexpr (kIs16BitFloat<S>) {
        frame_gradient(problem, t, b, wide.data());
        for (int64_t c = 0; c < classes; c += kLanes<T>) {
          store_first(row + c, load_first(wide.data() + c, classes - c), classes - c);
        }
      } else {
        frame_gradient(problem, t, b, row);
      }
    }
  });
}

#define TORCHOPS_INSTANTIATE(S) template void ctc_gradient(const CtcGradient<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
