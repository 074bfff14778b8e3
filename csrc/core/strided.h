// Walks a target and a source array of one shape and any strides. Strides count elements.
#pragma once

#include <algorithm>
#include <vector>

#include "core/scalar.h"

namespace torchops {

struct Offsets {
  int64_t to = 0, from = 0;
};

// A size, with its stride in the target and in the source.
struct Axis {
  int64_t size = 1, to = 0, from = 0;

  // Whether this axis and the next one in make a single axis, in both arrays.
  bool continues(const Axis& inner) const {
    return to == inner.size * inner.to && from == inner.size * inner.from;
  }
};

// Axes from the outermost in, merged wherever the strides allow.
class Axes {
 public:
  void append(Axis axis) {
    count_ *= axis.size;
    if (axis.size == 1) return;
    if (!axes_.empty() && axes_.back().continues(axis)) axis.size *= take(axes_.end() - 1).size;
    axes_.push_back(axis);
  }

  int64_t count() const { return count_; }

  // Of element `position` in row-major order.
  Offsets at(int64_t position) const {
    Offsets offsets;
    for (size_t axis = axes_.size(); axis-- > 0;) {
      const int64_t step = axis ? position % axes_[axis].size : position;
      if (axis) position /= axes_[axis].size;
      offsets.to += step * axes_[axis].to;
      offsets.from += step * axes_[axis].from;
    }
    return offsets;
  }

  // Cuts `count` elements from `begin` on into runs along the last axis, and calls
  // body(elements before the run, its offsets, its axis).
  template <class Body>
  void for_each_run(int64_t begin, int64_t count, const Body& body) const {
    const Axis last = axes_.empty() ? Axis{} : axes_.back();
    for (int64_t done = 0, size; done < count; done += size) {
      size = std::min(count - done, last.size - (begin + done) % last.size);
      body(done, at(begin + done), Axis{size, last.to, last.from});
    }
  }

  // These take an axis out of a set that has elements, and return it.
  Axis remove_last() { return axes_.empty() ? Axis{} : remove(axes_.end() - 1); }
  Axis remove_longest() {
    return axes_.empty() ? Axis{} : remove(std::ranges::max_element(axes_, {}, &Axis::size));
  }

 private:
  using Place = std::vector<Axis>::iterator;

  Axis take(Place place) {
    const Axis axis = *place;
    axes_.erase(place);
    return axis;
  }
  Axis remove(Place place) {
    count_ /= place->size;
    return take(place);
  }

  std::vector<Axis> axes_;
  int64_t count_ = 1;
};

// What one index selects: all the axes that are not indexed. It is cut into pieces, each a run
// along one axis, so that threads can share a wide slice and scratch stays small.
class Slice {
 public:
  struct Piece {
    int64_t to, from;
    Axis run;
  };

  Slice(Axis run, Axes lines) : run_(run), lines_(std::move(lines)) {}

  // With its runs along the last of `axes`.
  static Slice along_last(Axes axes) {
    const Axis run = axes.remove_last();
    return {run, std::move(axes)};
  }

  int64_t size() const { return lines_.count() * run_.size; }
  int64_t longest_run() const { return std::min(run_.size, kLongestRun); }
  int64_t piece_count() const { return lines_.count() * ceil_div(run_.size, kLongestRun); }

  Piece piece(int64_t number) const {
    const int64_t start = number / lines_.count() * kLongestRun;
    const Offsets line = lines_.at(number % lines_.count());
    return {line.to + start * run_.to,
            line.from + start * run_.from,
            {std::min(run_.size - start, kLongestRun), run_.to, run_.from}};
  }

 private:
  static constexpr int64_t kLongestRun = 4096;

  Axis run_;
  Axes lines_;
};

}  // namespace torchops

// clang-format off
// Applies a macro to each type that `dispatch_summand` gives.
#define TORCHOPS_FOR_EACH_SUMMAND(apply)                                            \
  apply(float) apply(double) apply(BFloat16) apply(Half) apply(bool) apply(uint8_t) \
  apply(uint16_t) apply(uint32_t) apply(uint64_t)
// clang-format on
