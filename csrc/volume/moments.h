// Each plane's mean and variance, gathered from boxes that threads finish in any order. They are
// joined in the order of their places, so the bits depend on the boxes alone.
#pragma once

#include <mutex>
#include <vector>

#include "volume/volume.h"

namespace torchops {

// Of one item.
struct BoxMoments {
  int64_t item, channel, channel_step;
  Triple first;
  double count;
  std::vector<double> means, squares;  // by channel; the second sums (x - mean)^2
};

class Moments {
 public:
  // A kernel whose boxes would be too few cuts them as if for this many threads.
  static constexpr int64_t kNominalThreads = 16;

  void add(BoxMoments box);

  // Writes (batch, channels) of each. False unless every voxel came once, and no square overflowed.
  bool finish(const Volume& volume, double* means, double* variances);

 private:
  std::mutex mutex_;
  std::vector<BoxMoments> boxes_;
};

}  // namespace torchops
