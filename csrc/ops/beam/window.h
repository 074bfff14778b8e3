// Which rows of its sequence a beam covers.
#pragma once

#include <algorithm>
#include <cstdint>

namespace torchops {

// Steps [0, left) of a sequence's beam are left padding and steps from `right` on are right
// padding. Step j in between is row (first_row + j - left) mod length, which covers both modes.
struct Window {
  int64_t left, right, first_row, length;

  constexpr int64_t row(int64_t step) const {
    return (static_cast<uint64_t>(first_row) + (step - left)) % length;
  }
};

// Never adds to a start, which may lie at either end of int64.
constexpr Window window_of(int64_t start, int64_t length, int64_t width, bool wrap) {
  if (wrap) return {0, width, start % length + (start % length < 0 ? length : 0), length};
  const int64_t left = -std::clamp<int64_t>(start, -width, 0);
  const int64_t first_row = std::clamp<int64_t>(start, 0, length);
  return {left, left + std::min(width - left, length - first_row), first_row, length};
}

}  // namespace torchops
