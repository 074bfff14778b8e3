#include "ops/ctc/ctc.h"

#include <cmath>
#include <tuple>

#include "cpu/memory.h"
#include "ops/ctc/batch.h"

namespace torchops {
namespace {

enum Reduction : int64_t { kNone, kMean, kSum };  // PyTorch's numbering

constexpr Checks kLoss("ctc_loss");

std::vector<int64_t> loss_shape(const CtcBatch& batch, int64_t reduction) {
  kLoss(kNone <= reduction && reduction <= kSum, "reduction must be 0, 1 or 2, got ", reduction);
  return reduction == kNone ? std::vector{batch.size} : std::vector<int64_t>{};
}

// What a sequence's loss is divided by on its way into the result.
double divisor(const CtcBatch& batch, int64_t b, int64_t reduction) {
  if (reduction != kMean) return 1;
  return static_cast<double>(batch.size) * std::max<int64_t>(batch.sequences[b].label_count, 1);
}

template <class S>
std::vector<double> sequence_losses(const CtcBatch& batch, bool normalize, Compute<S>* saved) {
  std::vector<double> losses(batch.size);
  TORCHOPS_ON_CPU(ctc_forward<S>)({.batch = batch.size,
                                   .classes = batch.classes,
                                   .sequences = batch.sequences.data(),
                                   .scores = batch.view(read<S>(batch.scores), batch.scores),
                                   .normalize = normalize,
                                   .losses = losses.data(),
                                   .saved = saved});
  return losses;
}

template <class S>
Tensor expand_records(const Checks& check, const CtcBatch& batch, const S* scores,
                      const Compute<S>* saved, const std::vector<Compute<S>>& weights) {
  Tensor result = empty(check, batch.scores.sizes(), batch.scores.scalar_type());
  TORCHOPS_ON_CPU(ctc_gradient<S>)({.frames = batch.frames,
                                    .batch = batch.size,
                                    .classes = batch.classes,
                                    .sequences = batch.sequences.data(),
                                    .scores = batch.view(scores, batch.scores),
                                    .saved = saved,
                                    .weights = weights.data(),
                                    .result = batch.view(write<S>(result), result)});
  return result;
}

Tensor reduced_loss(const CtcBatch& batch, int64_t reduction, bool zero_infinity, bool normalize,
                    const OptionalTensor& saved) {
  const ScalarType dtype = batch.scores.scalar_type();
  Tensor result = empty(kLoss, loss_shape(batch, reduction), dtype);
  dispatch_float(kLoss, "log_probs", dtype, [&]<class S>() {
    using T = Compute<S>;
    const auto losses = sequence_losses<S>(batch, normalize, saved ? write<T>(*saved) : nullptr);
    S* out = write<S>(result);
    double total = reduction == kMean && batch.size == 0 ? NAN : 0;
    for (int64_t b = 0; b < batch.size; ++b) {
      const double loss = zero_infinity && losses[b] == kInfinity<double> ? 0 : losses[b];
      if (reduction == kNone) out[b] = S(static_cast<T>(loss));
      total += loss / divisor(batch, b, reduction);
    }
    if (reduction != kNone) *out = S(static_cast<T>(total));
  });
  return result;
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const OptionalTensor& input_lengths,
                const OptionalTensor& target_lengths, int64_t blank, bool batch_first,
                int64_t reduction, bool zero_infinity, bool normalize) {
  const CtcBatch batch(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                       batch_first);
  return reduced_loss(batch, reduction, zero_infinity, normalize, std::nullopt);
}

std::tuple<Tensor, Tensor> ctc_loss_forward(const Tensor& log_probs, const Tensor& targets,
                                            const OptionalTensor& input_lengths,
                                            const OptionalTensor& target_lengths, int64_t blank,
                                            bool batch_first, int64_t reduction, bool zero_infinity,
                                            bool normalize) {
  const CtcBatch batch(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                       batch_first);
  const Tensor saved = empty(kLoss, {batch.saved_size}, compute_dtype(log_probs.scalar_type()));
  return {reduced_loss(batch, reduction, zero_infinity, normalize, saved), saved};
}

Tensor ctc_loss_backward(const Tensor& grad_loss, const Tensor& saved, const Tensor& log_probs,
                         const Tensor& targets, const OptionalTensor& input_lengths,
                         const OptionalTensor& target_lengths, int64_t blank, bool batch_first,
                         int64_t reduction, bool /*zero_infinity*/, bool /*normalize*/) {
  const CtcBatch batch(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                       batch_first);
  const ScalarType dtype = log_probs.scalar_type();
  check_shape(kLoss, "grad_loss", grad_loss, loss_shape(batch, reduction));
  check_dtype(kLoss, "grad_loss", grad_loss, dtype);
  check_shape(kLoss, "saved", saved, {batch.saved_size});
  check_dtype(kLoss, "saved", saved, compute_dtype(dtype));
  return dispatch_float(kLoss, "log_probs", dtype, [&]<class S>() {
    using T = Compute<S>;
    const S* grad = read<S>(grad_loss);
    const int64_t stride = reduction == kNone ? grad_loss.stride(0) : 0;
    std::vector<T> weights(batch.size);
    for (int64_t b = 0; b < batch.size; ++b) {
      weights[b] = static_cast<T>(grad[b * stride]) / divisor(batch, b, reduction);
    }
    return expand_records(kLoss, batch, read<S>(batch.scores), read<T>(contiguous(kLoss, saved)),
                          weights);
  });
}

Tensor ctc_posteriors(const Tensor& log_probs, const Tensor& targets,
                      const OptionalTensor& input_lengths, const OptionalTensor& target_lengths,
                      int64_t blank, bool batch_first) {
  constexpr Checks check("ctc_posteriors");
  const CtcBatch batch(check, log_probs, targets, input_lengths, target_lengths, blank,
                       batch_first);
  return dispatch_float(check, "log_probs", log_probs.scalar_type(), [&]<class S>() {
    // A frame's normaliser scales every path alike, so the posteriors do not need it.
    const cpu::Buffer<Compute<S>> saved(batch.saved_size);
    sequence_losses<S>(batch, /*normalize=*/false, saved.data());
    return expand_records<S>(check, batch, nullptr, saved.data(),
                             std::vector<Compute<S>>(batch.size, -1));
  });
}

Tensor ctc_posteriors_backward(const Tensor& grad, const Tensor& log_probs, const Tensor& targets,
                               const OptionalTensor& input_lengths,
                               const OptionalTensor& target_lengths, int64_t blank,
                               bool batch_first) {
  constexpr Checks check("ctc_posteriors");
  const CtcBatch batch(check, log_probs, targets, input_lengths, target_lengths, blank,
                       batch_first);
  check_shape(check, "grad", grad, log_probs.sizes());
  check_dtype(check, "grad", grad, log_probs.scalar_type());
  const Tensor direction = with_contiguous_rows(check, grad);
  Tensor result = empty(check, log_probs.sizes(), log_probs.scalar_type());
  dispatch_float(check, "log_probs", log_probs.scalar_type(), [&]<class S>() {
    TORCHOPS_ON_CPU(ctc_covariance<S>)({.frames = batch.frames,
                                        .batch = batch.size,
                                        .classes = batch.classes,
                                        .sequences = batch.sequences.data(),
                                        .scores = batch.view(read<S>(batch.scores), batch.scores),
                                        .direction = batch.view(read<S>(direction), direction),
                                        .result = batch.view(write<S>(result), result)});
  });
  return result;
}

}  // namespace

#define CTC_INPUTS                                                                    \
  "Tensor log_probs, Tensor targets, Tensor? input_lengths, Tensor? target_lengths, " \
  "int blank, bool batch_first"
#define LOSS_INPUTS CTC_INPUTS ", int reduction, bool zero_infinity, bool normalize"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("ctc_loss(" LOSS_INPUTS ") -> Tensor");
  library.def("ctc_loss_forward(" LOSS_INPUTS ") -> (Tensor loss, Tensor saved)");
  library.def("ctc_loss_backward(Tensor grad_loss, Tensor saved, " LOSS_INPUTS ") -> Tensor");
  library.def("ctc_posteriors(" CTC_INPUTS ") -> Tensor");
  library.def("ctc_posteriors_backward(Tensor grad, " CTC_INPUTS ") -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("ctc_loss", TORCH_BOX(&ctc_loss));
  library.impl("ctc_loss_forward", TORCH_BOX(&ctc_loss_forward));
  library.impl("ctc_loss_backward", TORCH_BOX(&ctc_loss_backward));
  library.impl("ctc_posteriors", TORCH_BOX(&ctc_posteriors));
  library.impl("ctc_posteriors_backward", TORCH_BOX(&ctc_posteriors_backward));
}

}  // namespace torchops
