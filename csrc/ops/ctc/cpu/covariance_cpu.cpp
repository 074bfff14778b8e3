// The derivative of the posteriors along a direction v. With V the sum of v along a path, it is the
// covariance over paths of V with "the path emits class c at frame t":
//
//   result[t, c] = sum over the states s of class c of P(s at t) * (E[V | s at t] - E[V])
//
// Few models need it, so it is plain scalar code, in log space and double precision.
#include <cmath>

#include "core/denormals.h"
#include "core/interrupt.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "ops/ctc/ctc.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// A set of partial paths: the log of its weight, and its weighted mean of V.
struct Paths {
  double log_weight = -kInfinity<double>, mean = 0;

  bool empty() const { return log_weight == -kInfinity<double>; }
};

Paths either(Paths a, Paths b) {
  if (a.log_weight < b.log_weight) std::swap(a, b);
  if (b.empty()) return a;
  const double ratio = std::exp(b.log_weight - a.log_weight);
  return {a.log_weight + std::log1p(ratio), (a.mean + ratio * b.mean) / (1 + ratio)};
}

Paths then(Paths a, Paths b) { return {a.log_weight + b.log_weight, a.mean + b.mean}; }

template <class S>
void sequence_covariance(const CtcCovariance<S>& problem, int64_t b) {
  const CtcSequence& sequence = problem.sequences[b];
  for (int64_t t = 0; t < problem.frames; ++t) {
    std::fill_n(problem.result.row(t, b), problem.classes, S(0));
  }
  // The states are blank, label 0, blank, label 1, ..., blank.
  const int64_t states = 2 * sequence.label_count + 1;
  const auto slot = [&](int64_t s) { return s % 2 ? sequence.label_slots[s / 2] : 0; };
  const auto emit = [&](int64_t t, int64_t s) -> Paths {
    const int64_t c = sequence.alphabet[slot(s)];
    return {problem.scores.row(t, b)[c], problem.direction.row(t, b)[c]};
  };
  // What reaches state s from a row of states, moving up (1) or down (-1).
  const auto arrive = [&](const Paths* row, int64_t s, int64_t move) {
    const auto exists = [&](int64_t state) { return 0 <= state && state < states; };
    const int64_t near = s - move, far = s - 2 * move;
    const Paths direct = exists(near) ? either(row[s], row[near]) : row[s];
    return exists(far) && slot(far) != slot(s) ? either(direct, row[far]) : direct;
  };

  const cpu::Buffer<Paths> prefixes((sequence.frames + 1) * states);
  const auto prefix = [&](int64_t t) { return prefixes.data() + (t + 1) * states; };
  std::fill_n(prefix(-1), states, Paths{});
  prefix(-1)[0].log_weight = 0;
  for (int64_t t = 0; t < sequence.frames; ++t) {
    check_interrupt_at(t);
    for (int64_t s = 0; s < states; ++s)
      prefix(t)[s] = then(arrive(prefix(t - 1), s, 1), emit(t, s));
  }
  const Paths all = arrive(prefix(sequence.frames - 1), states - 1, 1);
  if (all.empty()) return;

  std::vector<Paths> suffixes(states);
  suffixes.back().log_weight = 0;
  std::vector<double> sums;
  for (int64_t t = sequence.frames - 1; t >= 0; --t) {
    check_interrupt_at(t);
    sums.assign(sequence.alphabet_size, 0);
    for (int64_t s = 0; s < states; ++s) {
      const Paths rest = arrive(suffixes.data(), s, -1), through = then(prefix(t)[s], rest);
      sums[slot(s)] += std::exp(through.log_weight - all.log_weight) * (through.mean - all.mean);
      suffixes[s] = then(emit(t, s), rest);
    }
    for (int64_t i = 0; i < sequence.alphabet_size; ++i) {
      problem.result.row(t, b)[sequence.alphabet[i]] = S(static_cast<Compute<S>>(sums[i]));
    }
  }
}

}  // namespace

template <class S>
void ctc_covariance(const CtcCovariance<S>& problem) {
  const FlushDenormals flush;
  cpu::parallel_tasks(problem.batch, cpu::thread_count(),
                      [&](int64_t b) { sequence_covariance(problem, b); });
}

#define TORCHOPS_INSTANTIATE(S) template void ctc_covariance(const CtcCovariance<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
