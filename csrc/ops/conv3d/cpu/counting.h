// A filter of whole numbers is there to count, and only plain sums give whole numbers back.
#pragma once

#include "ops/conv3d/conv3d.h"

namespace torchops {

// Whether a filter has only whole numbers, and not only zeros. Most show at their first weight that
// they do not.
bool has_counting_filter(const Conv3d& conv);

}  // namespace torchops
