// ctc_align's schema, and its CPU back end.
#include "ops/ctc_align/front_end.h"
#include "sequence/ctc_batch.h"

namespace torchops {
namespace {

struct CpuBackend {
  template <class S>
  static void align(const CtcArguments& in, const CtcAlignment<S>& problem) {
    TORCHOPS_ON_CPU(ctc_align<S>)(problem, CtcBatch(in).sequences.data());
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "ctc_align(Tensor log_probs, Tensor targets, Tensor? input_lengths, Tensor? target_lengths, "
      "int blank, bool batch_first, bool normalize) -> (Tensor path, Tensor score, Tensor spans)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("ctc_align", boxed<ctc_align_front_end<CpuBackend>>);
}

}  // namespace torchops
