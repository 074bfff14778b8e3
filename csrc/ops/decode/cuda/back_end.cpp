// The CTC decoders' CUDA back end.
#include "ops/decode/cuda/kernels.h"

#include "cuda/call.h"
#include "ops/decode/front_end.h"

namespace torchops::cuda {
namespace {

Decoded ctc_greedy_decode(const Tensor& log_probs, const OptionalTensor& input_lengths,
                          int64_t blank, bool batch_first) {
  const DecodeArguments in(kGreedyDecode, log_probs, input_lengths, blank, batch_first);
  Call call(kGreedyDecode, "log_probs", log_probs);
  return in.decode(std::nullopt, [&]<class S>(const Decoding<S>& problem) {
    if (on_host(input_lengths)) in.lengths_on_host();
    greedy_decode(call.device(), problem, call.discrete("input_lengths", input_lengths),
                  call.workspace<Compute<S>>(problem.batch * problem.frames));
  });
}

// Waits for the copy.
Tensor copy_to(Device device, const Tensor& tensor) {
  Tensor copy = empty(kBeamSearch, tensor.sizes(), tensor.scalar_type(), device);
  aten::copy(copy, tensor);
  return copy;
}

// The search is a chain of small, branching steps, so it runs on the host.
Decoded ctc_beam_search(const Tensor& log_probs, const OptionalTensor& input_lengths, int64_t blank,
                        bool batch_first, int64_t beam_width, int64_t n_best, double threshold) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const Device device = Call(kBeamSearch, "log_probs", log_probs).device();
  kBeamSearch(!is_capturing(device), "it runs on the host, so a CUDA graph cannot capture it");
  OptionalTensor lengths;
  if (input_lengths) lengths = copy_to(Device::kCpu, *input_lengths);
  // Checked here too, because an error loses its type on the way back through the dispatcher.
  DecodeArguments(kBeamSearch, log_probs, lengths, blank, batch_first).lengths_on_host();
  check_beam(beam_width, n_best, threshold);
  const Tensor scores = copy_to(Device::kCpu, log_probs);
  StableIValue stack[] = {from(scores),     from(lengths), from(blank),    from(batch_first),
                          from(beam_width), from(n_best),  from(threshold)};
  aten::call("torchops::_ctc_beam_search_on_host", "", stack);
  const Tensor found[] = {to<Tensor>(stack[0]), to<Tensor>(stack[1]), to<Tensor>(stack[2]),
                          to<Tensor>(stack[3])};
  return {copy_to(device, found[0]), copy_to(device, found[1]), copy_to(device, found[2]),
          copy_to(device, found[3])};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("ctc_greedy_decode", boxed<ctc_greedy_decode>);
  library.impl("ctc_beam_search", boxed<ctc_beam_search>);
}

}  // namespace torchops::cuda
