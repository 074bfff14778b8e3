#include "volume/moments.h"

#include <algorithm>
#include <cmath>

namespace torchops {

void Moments::add(BoxMoments box) {
  const std::lock_guard lock(mutex_);
  boxes_.push_back(std::move(box));
}

// Two sets whose means lie d apart have d^2 n m / (n + m) more squares together than apart.
bool Moments::finish(const Volume& volume, double* means, double* variances) {
  std::ranges::sort(boxes_, {}, [](const BoxMoments& box) { return box.first; });
  const int64_t planes = volume.batch * volume.channels;
  std::vector<double> counts(planes);
  std::fill_n(means, planes, 0);
  std::fill_n(variances, planes, 0);
  for (const BoxMoments& box : boxes_) {
    int64_t plane = box.item * volume.channels + box.channel;
    for (size_t c = 0; c < box.means.size(); ++c, plane += box.channel_step) {
      const double before = counts[plane], share = box.count / (counts[plane] += box.count);
      const double apart = box.means[c] - means[plane];
      means[plane] += apart * share;
      variances[plane] += box.squares[c] + apart * apart * before * share;
    }
  }
  for (int64_t plane = 0; plane < planes; ++plane) {
    if (counts[plane] != volume_of(volume.size) || !std::isfinite(variances[plane])) return false;
    variances[plane] /= counts[plane];
  }
  return true;
}

}  // namespace torchops
