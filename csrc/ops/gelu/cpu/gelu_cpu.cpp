#include "core/denormals.h"
#include "cpu/normal.h"
#include "cpu/stream.h"
#include "cpu/threads.h"
#include "ops/gelu/gelu.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// The results for a group of vectors at offset `at`.
template <bool Backward, class S, class T = Compute<S>, class V = Vec<T>>
TORCHOPS_INLINE Group<V> evaluate(const Gelu<S>& problem, int64_t at) {
  Group<V> x, grad{};
#pragma GCC unroll 4
  for (int i = 0; i < kGroup; ++i) {
    x[i] = load(problem.x + at + i * kLanes<T>);
    if (Backward) grad[i] = load(problem.grad + at + i * kLanes<T>);
  }
  return Backward ? each([](V g, V slope) { return g * slope; }, grad, gelu_slope(x))
                  : gelu_value(x);
}

template <class S>
constexpr int64_t kStep = kGroup * kLanes<Compute<S>>;

template <bool Backward, class S>
[[gnu::flatten]] void run_groups(const Gelu<S> problem, int64_t begin, int64_t end, bool streams) {
  for (int64_t at = begin * kStep<S>; at < end * kStep<S>; at += kStep<S>) {
    const auto results = evaluate<Backward>(problem, at);
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) {
      S* const target = problem.result + at + i * kLanes<Compute<S>>;
      streams ? stream(target, results[i]) : store(target, results[i]);
    }
  }
  if (streams) finish_streaming();
}

}  // namespace

template <class S>
void gelu(const Gelu<S>& problem) {
  constexpr int64_t kGrain = 1 << 13;
  const FlushDenormals flush;
  const auto run = problem.grad ? run_groups<true, S> : run_groups<false, S>;
  const bool streams = is_worth_streaming(problem.result, problem.count, kStep<S>);
  const int64_t rest = problem.count % kStep<S>, whole = problem.count - rest;
  cpu::parallel_for(whole / kStep<S>, kGrain / kStep<S>,
                    [&](int64_t begin, int64_t end) { run(problem, begin, end, streams); });
  if (rest == 0) return;
  S x[kStep<S>]{}, grad[kStep<S>]{}, result[kStep<S>];
  std::copy_n(problem.x + whole, rest, x);
  if (problem.grad) std::copy_n(problem.grad + whole, rest, grad);
  run({kStep<S>, x, grad, result}, 0, 1, false);
  std::copy_n(result, rest, problem.result + whole);
}

#define TORCHOPS_INSTANTIATE(S) template void gelu(const Gelu<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
