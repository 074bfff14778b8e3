// The edit distance's schema, and its CPU back end.
#include "ops/edit_distance/arguments.h"

namespace torchops {
namespace {

Tensor find_distances(const Tensor& hypotheses, const Tensor& references,
                      const OptionalTensor& hypothesis_lengths,
                      const OptionalTensor& reference_lengths) {
  const EditArguments in(hypotheses, references, hypothesis_lengths, reference_lengths);
  const int64_t batch = in.hypotheses.batch();
  Tensor distances = empty(kEditDistance, {batch}, ScalarType::Long);
  const HostTokens first(in.hypotheses), second(in.references);
  TORCHOPS_ON_CPU(edit_distance)({batch, first.rows(), second.rows(), write<int64_t>(distances)});
  return distances;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "edit_distance(Tensor hypotheses, Tensor references, Tensor? hypothesis_lengths, "
      "Tensor? reference_lengths) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("edit_distance", boxed<find_distances>);
}

}  // namespace torchops
