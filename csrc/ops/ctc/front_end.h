// The CTC ops' checks and allocations, over either device's Backend. That is made from the
// CtcArguments and has the four functions called below, each a template on the scores' type.
#pragma once

#include <tuple>

#include "ops/ctc/ctc.h"
#include "sequence/ctc_arguments.h"

namespace torchops {

template <class Backend>
class CtcFrontEnd {
 public:
  static void implement(torch::stable::detail::StableLibrary& library) {
    library.impl("ctc_loss", boxed<loss>);
    library.impl("ctc_loss_forward", boxed<loss_forward>);
    library.impl("ctc_loss_backward", boxed<loss_backward>);
    library.impl("ctc_posteriors", boxed<posteriors>);
    library.impl("ctc_posteriors_backward", boxed<posteriors_backward>);
  }

 private:
  static constexpr Checks kLoss{"ctc_loss"}, kPosteriors{"ctc_posteriors"};

  static std::vector<int64_t> loss_shape(const CtcArguments& in, int64_t reduction) {
    kLoss(0 <= reduction && reduction <= 2, "reduction must be 0, 1 or 2, got ", reduction);
    return Reduction{reduction} == Reduction::kNone ? std::vector{in.batch}
                                                    : std::vector<int64_t>{};
  }

  static Tensor find_loss(const CtcArguments& in, int64_t reduction, bool zero_infinity,
                          bool normalize, const OptionalTensor& saved) {
    const ScalarType dtype = in.scores.scalar_type();
    const Tensor result = in.empty(loss_shape(in, reduction), dtype);
    dispatch_float(kLoss, "log_probs", dtype, [&]<class S>() {
      Backend(in).template loss<S>({Reduction{reduction}, zero_infinity, normalize},
                                   saved ? write<Compute<S>>(*saved) : nullptr, write<S>(result));
    });
    return result;
  }

  static Tensor loss(const Tensor& log_probs, const Tensor& targets,
                     const OptionalTensor& input_lengths, const OptionalTensor& target_lengths,
                     int64_t blank, bool batch_first, int64_t reduction, bool zero_infinity,
                     bool normalize) {
    const CtcArguments in(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                          batch_first);
    return find_loss(in, reduction, zero_infinity, normalize, std::nullopt);
  }

  static std::tuple<Tensor, Tensor> loss_forward(const Tensor& log_probs, const Tensor& targets,
                                                 const OptionalTensor& input_lengths,
                                                 const OptionalTensor& target_lengths,
                                                 int64_t blank, bool batch_first, int64_t reduction,
                                                 bool zero_infinity, bool normalize) {
    const CtcArguments in(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                          batch_first);
    const Tensor saved = in.empty({in.saved_size}, compute_dtype(log_probs.scalar_type()));
    return {find_loss(in, reduction, zero_infinity, normalize, saved), saved};
  }

  static Tensor loss_backward(const Tensor& grad_loss, const Tensor& saved, const Tensor& log_probs,
                              const Tensor& targets, const OptionalTensor& input_lengths,
                              const OptionalTensor& target_lengths, int64_t blank, bool batch_first,
                              int64_t reduction, bool /*zero_infinity*/, bool /*normalize*/) {
    const CtcArguments in(kLoss, log_probs, targets, input_lengths, target_lengths, blank,
                          batch_first);
    const ScalarType dtype = log_probs.scalar_type();
    check_operand(kLoss, "grad_loss", grad_loss, loss_shape(in, reduction), dtype, log_probs);
    check_operand(kLoss, "saved", saved, {in.saved_size}, compute_dtype(dtype), log_probs);
    const Tensor grad = contiguous(kLoss, grad_loss), records = contiguous(kLoss, saved);
    const Tensor result = in.empty(log_probs.sizes(), dtype);
    dispatch_float(kLoss, "log_probs", dtype, [&]<class S>() {
      Backend(in).template gradient<S>(Reduction{reduction}, read<S>(grad),
                                       read<Compute<S>>(records), in.writing<S>(result));
    });
    return result;
  }

  static Tensor posteriors(const Tensor& log_probs, const Tensor& targets,
                           const OptionalTensor& input_lengths,
                           const OptionalTensor& target_lengths, int64_t blank, bool batch_first) {
    const CtcArguments in(kPosteriors, log_probs, targets, input_lengths, target_lengths, blank,
                          batch_first);
    const ScalarType dtype = log_probs.scalar_type();
    const Tensor result = in.empty(log_probs.sizes(), dtype);
    const Tensor saved = in.empty({in.saved_size}, compute_dtype(dtype));
    dispatch_float(kPosteriors, "log_probs", dtype, [&]<class S>() {
      Backend(in).template posteriors<S>(write<Compute<S>>(saved), in.writing<S>(result));
    });
    return result;
  }

  static Tensor posteriors_backward(const Tensor& grad, const Tensor& log_probs,
                                    const Tensor& targets, const OptionalTensor& input_lengths,
                                    const OptionalTensor& target_lengths, int64_t blank,
                                    bool batch_first) {
    const CtcArguments in(kPosteriors, log_probs, targets, input_lengths, target_lengths, blank,
                          batch_first);
    const ScalarType dtype = log_probs.scalar_type();
    check_operand(kPosteriors, "grad", grad, log_probs.sizes(), dtype, log_probs);
    const Tensor direction = with_contiguous_rows(kPosteriors, grad);
    const Tensor result = in.empty(log_probs.sizes(), dtype);
    dispatch_float(kPosteriors, "log_probs", dtype, [&]<class S>() {
      Backend(in).template covariance<S>(in.reading<S>(direction), in.writing<S>(result));
    });
    return result;
  }
};

}  // namespace torchops
