// monotonic_align's CUDA back end.
#include "ops/monotonic_align/cuda/kernels.h"

#include "cuda/call.h"
#include "ops/monotonic_align/front_end.h"

namespace torchops::cuda {
namespace {

struct CudaBackend {
  template <class S>
  static void align(const Checks& check, const Tensor& scores, const OptionalTensor& token_lengths,
                    const OptionalTensor& frame_lengths, const MonotonicAlignment<S>& problem) {
    Call call(check, "scores", scores);
    const int64_t batch = problem.batch, tokens = problem.tokens, frames = problem.frames;
    const auto upload = [&](const char* name, const OptionalTensor& lengths, int64_t limit) {
      if (on_host(lengths)) read_lengths(check, name, lengths, batch, limit);
      return call.discrete(name, lengths);
    };
    const RunLengths lengths{call.device(), upload("token_lengths", token_lengths, tokens),
                             upload("frame_lengths", frame_lengths, frames)};
    const auto count = [&](Sizes sizes) { return checked_product(check, sizes); };
    if (problem.has_free_runs()) {
      const int64_t words = ceil_div(tokens, 8 * sizeof(unsigned));
      align_runs(problem, lengths,
                 FreeWorkspace{words, call.workspace<double>(count({batch, 2, tokens})),
                               call.workspace<unsigned>(count({batch, frames, words}))});
    } else {
      align_runs(problem, lengths,
                 BoundedWorkspace{call.workspace<RunEnd>(count({batch, 2, frames + 1})),
                                  call.workspace<int32_t>(count({batch, tokens, frames + 1}))});
    }
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("monotonic_align", boxed<monotonic_align_front_end<CudaBackend>>);
}

}  // namespace torchops::cuda
