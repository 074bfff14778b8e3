// The edit distance's CUDA back end.
#include "ops/edit_distance/cuda/kernels.h"

#include <algorithm>

#include "cuda/call.h"
#include "ops/edit_distance/arguments.h"

namespace torchops::cuda {
namespace {

DeviceTokens upload(Call& call, const TokenArgument& in) {
  if (on_host(in.lengths) && on_host(in.tokens)) {
    const HostTokens checked(in);
  } else if (on_host(in.lengths)) {
    in.lengths_on_host();
  }
  return {call.discrete(in.name, in.tokens), call.discrete(in.lengths_name, in.lengths),
          in.width()};
}

Tensor find_distances(const Tensor& hypotheses, const Tensor& references,
                      const OptionalTensor& hypothesis_lengths,
                      const OptionalTensor& reference_lengths) {
  const EditArguments in(hypotheses, references, hypothesis_lengths, reference_lengths);
  Call call(kEditDistance, "hypotheses or references",
            hypotheses.is_cpu() ? references : hypotheses);
  const int64_t batch = in.hypotheses.batch();
  const int64_t width = std::max(in.hypotheses.width(), in.references.width());
  Tensor distances = call.empty({batch}, ScalarType::Long);
  edit_distance(call.device(),
                {.batch = batch,
                 .hypotheses = upload(call, in.hypotheses),
                 .references = upload(call, in.references),
                 .carries = call.workspace<uint8_t>(checked_product(kEditDistance, {batch, width})),
                 .distances = write<int64_t>(distances)});
  return distances;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  library.impl("edit_distance", boxed<find_distances>);
}

}  // namespace torchops::cuda
