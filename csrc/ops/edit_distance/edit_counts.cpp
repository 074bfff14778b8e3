// D[i][j] is the distance between the first i tokens of the reference and the first j of the
// hypothesis. The way back needs its columns. A first pass keeps one in every block of about
// sqrt(n), and each block is computed again when the way reaches it.
#include "ops/edit_distance/edit_counts.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/interrupt.h"
#include "ops/edit_distance/edit_distance.h"

namespace torchops {
namespace {

using Bits = ColumnBits<uint64_t, 64>;

class Columns {
 public:
  Columns(std::span<const int32_t> hypothesis, std::span<const int32_t> reference)
      : hypothesis_(hypothesis),
        words_(ceil_div(reference.size(), 64)),
        block_(std::max<int64_t>(64, std::sqrt(hypothesis.size()))),
        starts_(words_),
        columns_((std::min<int64_t>(block_, std::ssize(hypothesis)) + 1) * words_),
        matches_(words_),
        first_row_of_(*std::ranges::max_element(reference) + 1, -1),
        next_row_(reference.size()) {
    for (int64_t i = 0; i < std::ssize(reference); ++i) {
      next_row_[i] = std::exchange(first_row_of_[reference[i]], i);
    }
    for (compute(0); first_ + block_ < std::ssize(hypothesis); compute(first_ + block_)) {
      starts_.insert(starts_.end(), columns_.end() - words_, columns_.end());
    }
  }

  // D[i][j] - D[i - 1][j]. From call to call, j does not grow.
  int step_down(int64_t i, int64_t j) {
    if (j < first_) compute(first_ - block_);
    const Bits& bits = columns_[(j - first_) * words_ + (i - 1) / 64];
    return int(bits.rises >> (i - 1) % 64 & 1) - int(bits.falls >> (i - 1) % 64 & 1);
  }

 private:
  void compute(int64_t first) {
    first_ = first;
    Bits* column = columns_.data();
    std::copy_n(&starts_[first / block_ * words_], words_, column);
    for (int64_t j = first; j < std::min<int64_t>(first + block_, std::ssize(hypothesis_)); ++j) {
      check_interrupt_at(j);
      const size_t token = hypothesis_[j];
      int64_t i = token < first_row_of_.size() ? first_row_of_[token] : -1;
      for (; i >= 0; i = next_row_[i]) matches_[i / 64] |= uint64_t{1} << i % 64;
      uint64_t carry = kRises;
      for (uint64_t& matches : matches_) {
        column[words_] = *column;
        carry = (column++)[words_].advance(std::exchange(matches, 0), carry);
      }
    }
  }

  const std::span<const int32_t> hypothesis_;
  const int64_t words_, block_;
  int64_t first_ = 0;  // of the block at hand
  std::vector<Bits> starts_,
      columns_;  // each block's first column; the block at hand, and one more
  std::vector<uint64_t> matches_;
  std::vector<int64_t> first_row_of_, next_row_;  // chains of the rows that hold each token
};

}  // namespace

std::array<int64_t, 3> count_edits(std::span<const int32_t> hypothesis,
                                   std::span<const int32_t> reference) {
  const auto head = std::ranges::mismatch(hypothesis, reference).in1 - hypothesis.begin();
  hypothesis = hypothesis.subspan(head), reference = reference.subspan(head);
  int64_t i = reference.size(), j = hypothesis.size();
  while (i > 0 && j > 0 && reference[i - 1] == hypothesis[j - 1]) --i, --j;
  if (i == 0 || j == 0) return {0, i, j};

  Columns columns(hypothesis.first(j), reference.first(i));
  int64_t substitutions = 0, deletions = 0, insertions = 0;
  while (i > 0 && j > 0) {
    if (columns.step_down(i, j) > 0) {
      ++deletions, --i;
    } else if (columns.step_down(i, --j) < 0) {
      ++insertions;
    } else {
      substitutions += reference[--i] != hypothesis[j];
    }
  }
  return {substitutions, deletions + i, insertions + j};
}

}  // namespace torchops
