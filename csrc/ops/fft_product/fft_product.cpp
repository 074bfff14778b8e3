// The FFT product's schemas, and its CPU back end.
#include "core/notes.h"
#include "ops/fft_product/front_end.h"

namespace torchops {
namespace {

// Products in which one side is a vector, along long runs of frequencies.
template <class S>
bool is_thin(const ComplexProduct<S>& p) {
  const auto all_are = [](ProductStrides stride, int64_t distance) {
    return stride.a == distance && stride.b == distance && stride.out == distance;
  };
  const int64_t m = p.rows.size, n = p.columns.size, k = p.depth.size;
  const ProductAxis run = p.frequencies.axes.back();
  const int vectors = (m == 1) + (n == 1) + (k == 1);
  // Over long runs a matrix's rows compete for the cache, and packing it wins.
  const bool is_light = (vectors >= 2 && k <= 64) || (vectors >= 1 && k <= 256 && run.size <= 1024);
  return is_light && p.summed.count == 1 && run.size >= 16 && all_are(run.stride, 2) &&
         all_are(p.imaginary, 1);
}

// So few products per frequency that packing them would take longer.
template <class S>
bool is_tiny(const ComplexProduct<S>& p) {
  const int64_t m = p.rows.size, n = p.columns.size, k = p.depth.size;
  if (p.frequencies.axes.empty() || p.summed.count != 1 || p.accumulate) return false;
  const bool contiguous = p.imaginary.out == 1 && (n == 1 || p.columns.stride.out == 2) &&
                          (m == 1 || p.rows.stride.out == 2 * n) &&
                          p.frequencies.axes.back().stride.out == 2 * m * n;
  return contiguous && 1 <= k && k <= kMostTinyDepth && m <= 8 && n <= 8 && m * k * n <= 128;
}

// Too few columns to fill a vector, and long enough to repay the sums over lanes.
template <class S>
bool is_dots(const ComplexProduct<S>& p) {
  const bool adjacent =
      p.depth.stride.a == 2 && p.depth.stride.b == 2 && p.imaginary.a == 1 && p.imaginary.b == 1;
  const int64_t n = p.columns.size;
  return adjacent && n <= 4 && p.depth.size >= 16 * n && p.summed.count == 1 && !p.accumulate;
}

struct CpuBackend {
  template <class S>
  static void multiply(const Checks&, Device, const ComplexProduct<S>& problem,
                       bool frequency_is_fast) {
    const auto run = [&](const char* name, auto kernel) {
      note(name);
      kernel(problem);
    };
    if (!frequency_is_fast) {
      if (is_tiny(problem)) return run("tiny", TORCHOPS_ON_CPU(multiply_tiny<S>));
      if (is_dots(problem)) return run("dots", TORCHOPS_ON_CPU(multiply_dots<S>));
      return run("each frequency", TORCHOPS_ON_CPU(multiply_each_frequency<S>));
    }
    if (is_thin(problem)) return run("thin", TORCHOPS_ON_CPU(multiply_thin<S>));
    run("across frequencies", TORCHOPS_ON_CPU(multiply_across_frequencies<S>));
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "fft_product(Tensor a, Tensor b, bool conjugate_a, bool conjugate_b, bool matrices_first, "
      "SymInt[]? frequencies) -> Tensor");
  library.def(
      "_fft_product_into(Tensor(a!) result, Tensor a, Tensor b, bool conjugate_a, "
      "bool conjugate_b, bool accumulate) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) { fft::implement_product<CpuBackend>(library); }

}  // namespace torchops
