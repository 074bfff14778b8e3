// What read_box and write_box do for a volume that has a seam.
#pragma once

#include "volume/cpu/stage.h"
#include "volume/seam.h"

namespace torchops::TORCHOPS_TARGET {

// A swapped volume has one item, and is staged with a plane for each channel.
inline int64_t channels_of(const Volume& volume) {
  return volume.fused.swapped ? volume.batch : volume.channels;
}
inline int64_t items_of(const Volume& volume) { return volume.fused.swapped ? 1 : volume.batch; }

// The same items and channels as `part`, of a volume that has the shape of its whole.
inline Volume same_part(const Volume& whole, const Volume& part) {
  const SeamPart& at = part.fused;
  const Volume found = whole.items(at.item, items_of(part))
                           .channel_range(at.channel, channels_of(part), at.channel_step);
  return at.swapped ? found.swapped() : found;
}

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

// Those of a volume's channels that lie in one piece.
struct PiecePart {
  const Piece& piece;
  cpu::Range channels;  // of the volume
  Volume stored;        // whose `fused` says which of the piece's items and channels it has

  // The stored voxels that a box reads.
  Box source_of(const Box& box) const {
    Box found = box;
    for (int axis = 0; axis < 3; ++axis) {
      if (piece.repeats[axis] == 1) continue;
      const int64_t last = box.first[axis] + (box.size[axis] - 1) * box.step[axis];
      found.first[axis] = floor_div(box.first[axis], piece.repeats[axis]);
      found.size[axis] = floor_div(last, piece.repeats[axis]) + 1 - found.first[axis];
      found.step[axis] = 1;
    }
    return found;
  }
};

template <class Visit>
void for_each_piece(const Volume& volume, Visit visit) {
  const SeamPart& at = volume.fused;
  for (const Piece& piece : at.seam->pieces) {
    const auto count_below = [&](int64_t channel) {
      return std::clamp<int64_t>(ceil_div(channel - at.channel, at.channel_step), 0,
                                 channels_of(volume));
    };
    const cpu::Range own{count_below(piece.first_channel),
                         count_below(piece.first_channel + piece.stored.channels)};
    if (own.size() == 0) continue;
    const int64_t first = at.channel + own.begin * at.channel_step - piece.first_channel;
    const Volume stored = piece.stored.items(at.item, items_of(volume))
                              .channel_range(first, own.size(), at.channel_step);
    visit(PiecePart{piece, own, at.swapped ? stored.swapped() : stored});
  }
}

template <class T>
void read_through_seam(const Volume& volume, const Box& box, const Staged<T>& staged);

// Turns staged results into what is to be stored.
template <class T>
void finish_in_seam(const Volume& volume, const Box& box, const Staged<T>& staged);

}  // namespace torchops::TORCHOPS_TARGET
