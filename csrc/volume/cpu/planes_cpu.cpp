// Both passes, in either memory format.
#include "volume/cpu/channels_first.h"
#include "volume/cpu/channels_last.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

template <bool HasX, bool HasW, class S>
void map_terms(const MapPlanes<S>& problem) {
  if (problem.shape.channels_last) return channels_last::map<HasX, HasW>(problem);
  channels_first::map<HasX, HasW>(problem);
}

}  // namespace

template <class S>
void sum_planes(const SumPlanes<S>& problem) {
  if (problem.shape.channels_last) return channels_last::sum(problem);
  channels_first::sum(problem);
}

template <class S>
void map_planes(const MapPlanes<S>& problem) {
  if (!problem.w) return map_terms<true, false>(problem);
  if (!problem.x) return map_terms<false, true>(problem);
  map_terms<true, true>(problem);
}

#define TORCHOPS_INSTANTIATE(S)                  \
  template void sum_planes(const SumPlanes<S>&); \
  template void map_planes(const MapPlanes<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
