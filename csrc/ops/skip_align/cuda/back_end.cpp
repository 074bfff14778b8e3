// skip_align's CUDA back end.
#include "ops/skip_align/cuda/kernels.h"

#include "cuda/call.h"
#include "ops/skip_align/front_end.h"

namespace torchops::skip_align {
namespace {

struct CudaBackend {
  template <class S>
  static void run(const Tensor& scores, const OptionalTensor& token_lengths,
                  const OptionalTensor& frame_lengths, const Problem<S>& problem) {
    cuda::Call call(check, "scores", scores);
    const auto upload = [&](const char* name, const OptionalTensor& lengths, int64_t limit) {
      if (cuda::on_host(lengths)) read_lengths(check, name, lengths, problem.batch, limit);
      return call.discrete(name, lengths);
    };
    const auto rows = [&](int64_t count) {
      return call.workspace<double>(checked_product(check, {problem.batch, count, problem.frames}));
    };
    cuda::choose_frames(
        call.device(), problem,
        {upload("token_lengths", token_lengths, problem.tokens),
         upload("frame_lengths", frame_lengths, problem.frames), rows(problem.tokens), rows(2)});
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("skip_align", boxed<front_end<CudaBackend>>);
}

}  // namespace torchops::skip_align
