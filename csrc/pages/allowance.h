// How much unused memory the pool may go on holding.
#pragma once

#include <algorithm>
#include <chrono>

#include "pages/pool.h"
#include "pages/system.h"

namespace torchops::pages {

class Allowance {
 public:
  int64_t container = INT64_MAX;

  // In bytes, given what the pool did since the last review.
  int64_t review(const Pool::Stock& stock, const ProcessMemory& process) {
    const auto now = std::chrono::steady_clock::now();
    if (stock.was_used) last_use_ = now;
    // Spare pages only fill the process up to the peak that it would have had without them.
    const int64_t needed = process.resident - stock.spare;
    peak_ = std::max(peak_, process.resident - stock.least_spare);
    const int64_t under_peak = peak_ + peak_ / kPeakSlack - needed;
    // Under a limit an allocation fails at once, too soon for any review.
    const int64_t room = std::min(process.room, container - process.resident) / kRoomShare;
    // What a whole period never needed goes, and after a pause everything does.
    never_needed_ = std::min(never_needed_, stock.least_spare);
    int64_t in_use = now - last_use_ > kPause ? 0 : stock.spare;
    if (now - period_start_ > kPeriod) {
      in_use -= never_needed_;
      period_start_ = now, never_needed_ = INT64_MAX;
    }
    return std::max<int64_t>(std::min({under_peak, room, in_use}), 0);
  }

 private:
  // A share of the peak, so that malloc's ups and downs cost no pages; and a share of the room
  // left.
  static constexpr int64_t kPeakSlack = 64, kRoomShare = 4;
  static constexpr std::chrono::seconds kPause{2}, kPeriod{20};

  int64_t peak_ = 0, never_needed_ = 0;
  std::chrono::steady_clock::time_point last_use_, period_start_;
};

}  // namespace torchops::pages
