// The constants by which the LSTM's passes choose a form of their weights and divide their work.
// They were fitted on AMD's Zen 2, Zen 3 and Zen 5, with two cores each.
// `python -m benchmarks.fit.lstm` fits them again.
#pragma once

#include "core/cost.h"

namespace torchops {

struct LstmCosts {
  // Packing is repaid from one row for so many steps of the depth, within these numbers of rows.
  Cost depth_per_row{"depth_per_row", 8};
  Cost fewest_rows{"fewest_rows", 8};
  Cost most_rows{"most_rows", 32};
  Cost most_rows_if_paired{"most_rows_if_paired", 12};

  // What makes a thread worth waking, and the weights that stay in its own cache.
  Cost products_per_thread{"products_per_thread", 1 << 20};
  Cost bytes_per_slice{"bytes_per_slice", 384 << 10};

  // Cycles for the threads to meet, and for the gates of a vector of units.
  Cost meeting{"meeting", 1e4};
  Cost gates{"gates", 60};
  // To stream weights from that cache, and from beyond.
  Cost near_bytes_per_cycle{"near_bytes_per_cycle", 32};
  Cost far_bytes_per_cycle{"far_bytes_per_cycle", 12};
};

inline constinit LstmCosts lstm_costs;

}  // namespace torchops
