// Blocks lie side by side in one range of addresses, and pages of 2 MB move to where they are
// needed. So a fresh page is touched only when there is no spare one, and used and spare pages
// together never exceed the most that were used at once. Only those pages are mapped: the range is
// not reserved, just far from where the system puts things.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

namespace torchops::pages {

// Only the first two calls need no lock.
class Pool {
 public:
  bool may_serve(size_t bytes) const { return kFewestBytes <= bytes && bytes <= limit_; }
  bool may_own(void* block) const;

  // Null if the block cannot be had.
  void* take(size_t bytes);
  // False if it is not one of ours.
  bool give_back(void* block);

  // The most that is kept from now on, and the largest block that is served.
  void set_limit(size_t bytes);
  // Returns all spare pages but `kept` bytes to the system, and their size.
  size_t trim(size_t kept);
  size_t spare_bytes() const;

  // In bytes, and since stock was last taken.
  struct Stock {
    int64_t spare, least_spare;
    bool was_used;
  };
  Stock take_stock();

 private:
  // Under this, malloc reuses blocks well by itself.
  static constexpr size_t kFewestBytes = 256 << 10;

  bool use_pages(size_t offset, size_t bytes);
  void leave_pages(size_t offset, size_t bytes);
  bool fill(size_t page);
  char* address(size_t page) const;

  std::atomic<size_t> limit_ = 0;
  std::atomic<char*> start_ = nullptr;
  std::map<size_t, size_t> gaps_;           // offset to bytes; no two touch
  std::unordered_map<void*, size_t> live_;  // the bytes of each block
  std::vector<uint8_t> users_;              // the blocks on each page
  std::set<size_t> spare_;                  // pages that are mapped and have no users
  size_t least_spare_ = 0;
  bool was_used_ = false;
};

}  // namespace torchops::pages
