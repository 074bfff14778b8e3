#include "cpu/gemm.h"
#include "cpu/probe/probe.h"
#include "cpu/vec_math.h"

namespace torchops::TORCHOPS_TARGET {

template <class S>
void probe_function(ProbedFunction function, const S* x, S* y, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes<Compute<S>>) {
    auto value = load_first(x + i, count - i);
    if (function == ProbedFunction::kExp) value = exp(value);
    if (function == ProbedFunction::kLog) value = log(value);
    if (function == ProbedFunction::kSigmoid) value = sigmoid(value);
    if (function == ProbedFunction::kTanh) value = tanh(value);
    store_first(y + i, value, count - i);
  }
}

template <class T>
void probe_product(const ProbedProduct<T>& p) {
  const MatrixView<const T> a{p.a, p.a_strides[0], p.a_strides[1]};
  const MatrixView<const T> b{p.b, p.b_strides[0], p.b_strides[1]};
  // As in the LSTM, a block of panels stays in L2 while a few rows at a time pass by it.
  constexpr int64_t kWidth = kPanelWidth<T>, kBlockColumns = 512 / sizeof(T), kBlockRows = 48;
  const int64_t threads = cpu::thread_count();
  cpu::TaskQueue blocks(ceil_div(p.columns, kBlockColumns));
  cpu::parallel_tasks(threads, threads, [&](int64_t) {
    const cpu::Buffer<T> panels(p.depth * kBlockColumns);
    for (int64_t block; blocks.pop(block);) {
      const int64_t first = block * kBlockColumns,
                    width = std::min(kBlockColumns, p.columns - first);
      for (int64_t j = 0; j < width; j += kWidth) {
        pack_panel(b.from(0, first + j), p.depth, std::min(kWidth, width - j),
                   panels.data() + j * p.depth);
      }
      for (int64_t i = 0; i < p.rows; i += kBlockRows) {
        for (int64_t j = 0; j < width; j += kWidth) {
          multiply_panel<T>(std::min(kBlockRows, p.rows - i), std::min(kWidth, width - j), p.depth,
                            a.from(i, 0), panels.data() + j * p.depth,
                            panels.data() + (j + kWidth < width ? j + kWidth : 0) * p.depth,
                            {p.product + i * p.columns + first + j, p.columns});
        }
      }
    }
  });
}

int64_t probe_fma(int64_t rounds) {
  // Enough independent chains to hide the latency, and few enough to stay in registers.
  constexpr int kChains = kVectorRegisters - 4;
  const int64_t threads = cpu::thread_count();
  cpu::parallel_tasks(threads, threads, [&](int64_t) {
    volatile float opaque = 0.5f;
    const Vec<float> factor = broadcast<float>(opaque);
    Vec<float> chains[kChains];
    for (auto& chain : chains) chain = broadcast<float>(opaque);
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
      for (auto& chain : chains) chain = fma(chain, factor, factor);
    }
    for (const auto& chain : chains) opaque = chain[0] + chain[kLanes<float> - 1];
  });
  return 2 * threads * rounds * kChains * kLanes<float>;
}

template void probe_function(ProbedFunction, const float*, float*, int64_t);
template void probe_function(ProbedFunction, const double*, double*, int64_t);
template void probe_function(ProbedFunction, const BFloat16*, BFloat16*, int64_t);
template void probe_function(ProbedFunction, const Half*, Half*, int64_t);
template void probe_product(const ProbedProduct<float>&);
template void probe_product(const ProbedProduct<double>&);

}  // namespace torchops::TORCHOPS_TARGET
