#include "pages/pool.h"

#include <algorithm>
#include <utility>

#include "pages/system.h"

namespace torchops::pages {
namespace {

constexpr size_t kAlignment = 4 << 10;
// Each moved page may be a mapping of its own, and Linux allows a process 65530.
constexpr size_t kMostPages = 1 << 14;

}  // namespace

char* Pool::address(size_t page) const { return start_ + page * kPage; }
size_t Pool::spare_bytes() const { return spare_.size() * kPage; }

bool Pool::may_own(void* block) const {
  const auto start = reinterpret_cast<uintptr_t>(start_.load());
  return start && reinterpret_cast<uintptr_t>(block) - start < kMostPages * kPage;
}

void* Pool::take(size_t bytes) {
  bytes += -bytes % kAlignment;
  const auto best = std::ranges::min_element(
      gaps_, {}, [&](const auto& gap) { return gap.second < bytes ? SIZE_MAX : gap.second; });
  if (best == gaps_.end() || best->second < bytes) return nullptr;
  const auto [offset, room] = *best;
  if (!use_pages(offset, bytes)) return nullptr;
  gaps_.erase(best);
  if (room > bytes) gaps_[offset + bytes] = room - bytes;
  live_[start_ + offset] = bytes;
  least_spare_ = std::min(least_spare_, spare_bytes());
  was_used_ = true;
  return start_ + offset;
}

// The block's own spare pages are set aside first, so that none of them moves.
bool Pool::use_pages(size_t offset, size_t bytes) {
  const size_t first = offset / kPage, end = (offset + bytes - 1) / kPage + 1;
  std::vector<size_t> bare;
  for (size_t page = first; page < end; ++page) {
    if (users_[page]++ == 0 && !spare_.erase(page)) bare.push_back(page);
  }
  const auto failed = std::ranges::find_if_not(bare, [&](size_t page) { return fill(page); });
  if (failed == bare.end()) return true;
  for (size_t page = first; page < end; ++page) {
    if (--users_[page] == 0 && !std::binary_search(failed, bare.end(), page)) spare_.insert(page);
  }
  trim(0);  // whoever is asked next may need the room
  return false;
}

bool Pool::fill(size_t page) {
  char* const spare = spare_.empty() ? nullptr : address(spare_.extract(--spare_.end()).value());
  return map_page(address(page), spare);
}

bool Pool::give_back(void* block) {
  const auto live = live_.extract(block);
  if (!live) return false;
  const size_t offset = static_cast<char*>(block) - start_, bytes = live.mapped();
  leave_pages(offset, bytes);
  const auto gap = gaps_.emplace(offset, bytes).first;
  const auto join_next = [&](auto first) {
    const auto next = gaps_.extract(first->first + first->second);
    if (next) first->second += next.mapped();
  };
  join_next(gap);
  if (gap != gaps_.begin()) join_next(std::prev(gap));
  was_used_ = true;
  return true;
}

void Pool::leave_pages(size_t offset, size_t bytes) {
  for (size_t page = offset / kPage; page * kPage < offset + bytes; ++page) {
    if (--users_[page] > 0) continue;
    if (spare_bytes() + kPage <= limit_) {
      spare_.insert(page);
    } else {
      unmap_page(address(page));
    }
  }
}

void Pool::set_limit(size_t bytes) {
  if (bytes > 0 && !start_) {
    users_.resize(kMostPages);
    gaps_[0] = kMostPages * kPage;
    start_ = remote_address();
  }
  limit_ = bytes;
}

size_t Pool::trim(size_t kept) {
  const size_t before = spare_bytes();
  while (spare_bytes() > kept) unmap_page(address(spare_.extract(--spare_.end()).value()));
  least_spare_ = std::min(least_spare_, spare_bytes());
  return before - spare_bytes();
}

Pool::Stock Pool::take_stock() {
  const auto spare = static_cast<int64_t>(spare_bytes());
  return {spare, static_cast<int64_t>(std::exchange(least_spare_, spare)),
          std::exchange(was_used_, false)};
}

}  // namespace torchops::pages
