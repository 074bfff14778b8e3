// The CTC decoders' schemas, and their CPU back end.
#include "ops/decode/front_end.h"

namespace torchops {
namespace {

Decoded ctc_greedy_decode(const Tensor& log_probs, const OptionalTensor& input_lengths,
                          int64_t blank, bool batch_first) {
  const DecodeArguments in(kGreedyDecode, log_probs, input_lengths, blank, batch_first);
  return in.decode(std::nullopt, [&]<class S>(const Decoding<S>& problem) {
    TORCHOPS_ON_CPU(greedy_decode<S>)(problem, in.lengths_on_host().data());
  });
}

Decoded ctc_beam_search(const Tensor& log_probs, const OptionalTensor& input_lengths, int64_t blank,
                        bool batch_first, int64_t beam_width, int64_t n_best, double threshold) {
  const DecodeArguments in(kBeamSearch, log_probs, input_lengths, blank, batch_first);
  check_beam(beam_width, n_best, threshold);
  return in.decode(n_best, [&]<class S>(const Decoding<S>& problem) {
    TORCHOPS_ON_CPU(beam_search<S>)(problem, in.lengths_on_host().data(), {beam_width, threshold});
  });
}

}  // namespace

#define DECODE_INPUTS "Tensor log_probs, Tensor? input_lengths, int blank, bool batch_first"
#define BEAM_INPUTS DECODE_INPUTS ", int beam_width, int n_best, float beam_threshold"
#define DECODED " -> (Tensor tokens, Tensor lengths, Tensor frames, Tensor score)"

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def("ctc_greedy_decode(" DECODE_INPUTS ")" DECODED);
  library.def("ctc_beam_search(" BEAM_INPUTS ")" DECODED);
  // How the CUDA library, which holds no CPU kernel, reaches the search.
  library.def("_ctc_beam_search_on_host(" BEAM_INPUTS ")" DECODED);
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("ctc_greedy_decode", boxed<ctc_greedy_decode>);
  library.impl("ctc_beam_search", boxed<ctc_beam_search>);
  library.impl("_ctc_beam_search_on_host", boxed<ctc_beam_search>);
}

}  // namespace torchops
