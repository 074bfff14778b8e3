// skip_align's schema, and its CPU back end.
#include "ops/skip_align/front_end.h"

namespace torchops::skip_align {
namespace {

struct CpuBackend {
  template <class S>
  static void run(const Tensor& /*scores*/, const OptionalTensor& token_lengths,
                  const OptionalTensor& frame_lengths, const Problem<S>& problem) {
    const int64_t batch = problem.batch;
    const auto tokens = read_lengths(check, "token_lengths", token_lengths, batch, problem.tokens);
    const auto frames = read_lengths(check, "frame_lengths", frame_lengths, batch, problem.frames);
    TORCHOPS_ON_CPU(choose_frames<S>)(problem, tokens.data(), frames.data());
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "skip_align(Tensor scores, Tensor? token_lengths, Tensor? frame_lengths, int min_skip, "
      "int? max_skip) -> (Tensor frames, Tensor score)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("skip_align", boxed<front_end<CpuBackend>>);
}

}  // namespace torchops::skip_align
