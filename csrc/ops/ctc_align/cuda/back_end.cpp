// ctc_align's CUDA back end.
#include "ops/ctc_align/cuda/kernels.h"

#include <cmath>

#include "cuda/call.h"
#include "ops/ctc_align/front_end.h"

namespace torchops::cuda {
namespace {

// One pass while a sequence's moves take at most a megabyte.
int64_t choose_block_frames(int64_t frames, int64_t labels) {
  if (static_cast<double>(frames) * labels <= 1 << 22) return std::max<int64_t>(frames, 1);
  return static_cast<int64_t>(8 * std::sqrt(frames));
}

struct CudaBackend {
  template <class S>
  static void align(const CtcArguments& in, const CtcAlignment<S>& problem) {
    Call call(in.check, "log_probs", in.scores);
    const CtcPlan plan = make_ctc_plan(in, call);
    const auto count = [&](Sizes sizes) { return checked_product(in.check, sizes); };
    auto* normalizers = call.workspace<Compute<S>>(count({in.frames, in.batch, 2}));
    find_ctc_normalizers(plan, problem.scores, problem.normalize, normalizers);

    const int64_t labels = std::min(plan.width, in.frames);  // of any target that fits
    const int64_t block_frames = choose_block_frames(in.frames, labels);
    const int64_t blocks = ceil_div(in.frames, block_frames);
    const int64_t pairs = plan.label_capacity + in.batch;
    const int64_t move_width = ceil_div(std::min(labels, block_frames) + 1, 8 * sizeof(unsigned));
    find_ctc_paths<S>(
        plan, problem,
        {.block_frames = block_frames,
         .pair_capacity = pairs,
         .move_width = move_width,
         .normalizers = normalizers,
         .checkpoints = call.workspace<PairTotals>(count({blocks, pairs})),
         .fronts = call.workspace<PairTotals>(count({2, pairs})),
         .moves = call.workspace<Moves>(count({in.batch, block_frames, move_width}))});
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("ctc_align", boxed<ctc_align_front_end<CudaBackend>>);
}

}  // namespace torchops::cuda
