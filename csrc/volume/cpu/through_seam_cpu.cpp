#include "volume/cpu/through_seam.h"

#include "cpu/memory.h"
#include "volume/cpu/box_moments.h"
#include "volume/cpu/copy.h"
#include "volume/cpu/staged_map.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// to = map(from), or with `Adds` to += that, for N vectors that share their factors.
template <Activation Kind, bool Adds, size_t N, class T>
TORCHOPS_INLINE void map_vectors(const MapFactors<T>& factors, const T* from, int64_t from_step,
                                 T* to, int64_t to_step, int64_t lanes) {
  Group<Vec<T>, N> x;
#pragma GCC unroll 4
  for (size_t i = 0; i < N; ++i) x[i] = factors.affine(load_first(from + i * from_step, lanes));
  x = activate<Kind>(x, factors.leak);
#pragma GCC unroll 4
  for (size_t i = 0; i < N; ++i, to += to_step) {
    store_first(to, Adds ? load_first(to, lanes) + x[i] : x[i], lanes);
  }
}

// A line of voxels that have their channels side by side.
template <Activation Kind, bool Adds, class T>
[[gnu::flatten]] void map_voxels(const StagedMap<T>& map, int64_t channels, const Span line,
                                 const T* from, T* to) {
  const auto step = [&]<size_t N>() __attribute__((always_inline)) {
    int64_t c = 0;
    for (; c + kLanes<T> <= channels; c += kLanes<T>) {
      map_vectors<Kind, Adds, N>(map.of_lanes(c), from + c, line.tensor, to + c, line.buffer,
                                 kLanes<T>);
    }
    if (c < channels) {
      map_vectors<Kind, Adds, N>(map.of_lanes(c), from + c, line.tensor, to + c, line.buffer,
                                 channels - c);
    }
    from += N * line.tensor, to += N * line.buffer;
  };
  int64_t left = line.count;
  for (; left >= kGroup; left -= kGroup) step.template operator()<kGroup>();
  for (; left > 0; --left) step.template operator()<1>();
}

// A line of one channel, in place.
template <Activation Kind, class T>
[[gnu::flatten]] void map_run(const MapFactors<T> factors, int64_t count, T* values) {
  constexpr int64_t kStep = kGroup * kLanes<T>;
  for (; count >= kStep; count -= kStep, values += kStep) {
    map_vectors<Kind, false, kGroup>(factors, values, kLanes<T>, values, kLanes<T>, kLanes<T>);
  }
  for (; count > 0; count -= kLanes<T>, values += kLanes<T>) {
    map_vectors<Kind, false, 1>(factors, values, 0, values, 0, count);
  }
}

// Maps a box of one item on its way from `stored`, which has its channels side by side.
template <bool Adds, class T>
void map_into(const StagedMap<T>& map, const Volume& stored, const Box& box,
              const Staged<T>& staged) {
  const Copy copy(stored, box, staged);
  if (!Adds) zero_outside(copy, box.size, 1, staged);
  if (copy.empty()) return;
  with_activation(map.activation(), [&]<Activation Kind>() {
    copy.for_each_line(static_cast<const T*>(stored.data), staged.data, [&](const T* from, T* to) {
      map_voxels<Kind, Adds>(map, stored.channels, copy.spans[0], from, to);
    });
  });
}

// Maps those staged voxels of one item that lie in `volume`.
template <class T>
void map_in_place(const StagedMap<T>& map, const Volume& volume, const Box& box,
                  const Staged<T>& staged) {
  const int64_t channels = channels_of(volume), pitch = staged.pitch[2];
  with_activation(map.activation(), [&]<Activation Kind>() {
    if (!volume.fused.swapped) {
      return for_each_staged_line(volume, box, staged, [&](T* line, int64_t count) {
        map_voxels<Kind, false>(map, channels, {count, pitch, pitch}, line, line);
      });
    }
    for (int64_t c = 0; c < channels; ++c) {
      for_each_staged_line(volume, box, staged, [&](T* line, int64_t count) {
        map_run<Kind>(map.of_plane(c), count, line + c * staged.item_pitch);
      });
    }
  });
}

// Calls visit(box of the stored volume, its place in the buffer) for each residue of the repeats:
// voxels that lie `repeats` apart read neighbours.
template <class T, class Visit>
void for_each_residue(const Triple& repeats, const Box& box, const Staged<T>& staged, Visit visit) {
  for_each_index(repeats, [&](const Triple& residue) {
    Box part = box;
    Staged<T> place = staged;
    for (int axis = 0; axis < 3; ++axis) {
      part.first[axis] = floor_div(box.first[axis] + residue[axis] * box.step[axis], repeats[axis]);
      part.size[axis] = ceil_div(box.size[axis] - residue[axis], repeats[axis]);
      if (part.size[axis] <= 0) return;
      place.data += residue[axis] * staged.pitch[axis];
      place.pitch[axis] *= repeats[axis];
    }
    visit(part, place);
  });
}

template <class T>
bool is_interleaved(const Volume& stored) {
  return !stored.fused.swapped && stored.channel_stride == 1 && stored.element == kElementOf<T>;
}

// Calls visit(item, its buffer) on each item by itself.
template <class T, class Visit>
void for_each_item(const Volume& volume, Staged<T> staged, Visit visit) {
  if (volume.fused.swapped) return visit(volume, staged);
  for (int64_t item = 0; item < volume.batch; ++item, staged.data += staged.item_pitch) {
    visit(volume.items(item, 1), staged);
  }
}

// The buffer of some channels. The last of a volume take its spare width too.
template <class T>
Staged<T> staged_part(const Volume& volume, Staged<T> staged, cpu::Range channels) {
  staged.data += channels.begin * (volume.fused.swapped ? staged.item_pitch : 1);
  if (volume.fused.swapped) return staged;
  staged.width = (channels.end == volume.channels ? staged.width : channels.end) - channels.begin;
  return staged;
}

template <class T>
void read_piece(const PiecePart& part, const Volume& volume, const Box& box,
                const Staged<T>& staged) {
  const Map& map = part.piece.map;
  const auto each_residue = [&](auto visit) {
    for_each_residue(part.piece.repeats, box, staged, visit);
  };
  const auto copy = [&](const Box& from, const Staged<T>& to) { read_box(part.stored, from, to); };
  if (map.is_identity()) return each_residue(copy);
  const StagedMap<T> own(map, part.stored.fused, part.channels.size());
  if (is_interleaved<T>(part.stored) && staged.width == part.channels.size()) {
    return each_residue(
        [&](const Box& from, const Staged<T>& to) { map_into<false>(own, part.stored, from, to); });
  }
  each_residue(copy);
  Volume repeated = part.stored;
  repeated.size = volume.size;
  map_in_place(own, repeated, box, staged);
}

// staged += the same box of `addend`, for one item.
template <class T>
void add_box(const Volume& addend, const Box& box, const Staged<T>& staged) {
  bool is_direct = true;
  for_each_piece(addend,
                 [&](const PiecePart& part) { is_direct &= is_interleaved<T>(part.stored); });
  if (is_direct) {
    return for_each_piece(addend, [&](const PiecePart& part) {
      const StagedMap<T> map(part.piece.map, part.stored.fused, part.channels.size());
      for_each_residue(part.piece.repeats, box, staged_part(addend, staged, part.channels),
                       [&](const Box& from, const Staged<T>& to) {
                         map_into<true>(map, part.stored, from, to);
                       });
    });
  }
  const int64_t plane = box.size[0] * staged.pitch[0],
                planes = addend.fused.swapped ? addend.batch : 1;
  const cpu::Buffer<T> terms(planes * plane);
  read_box<T>(addend, box, {terms.data(), staged.width, staged.pitch, plane});
  const int64_t run = addend.fused.swapped ? 0 : addend.channels;
  for (int64_t c = 0; c < planes; ++c) {
    const auto add = [&](T* sums, int64_t count) {
      const T* const more = &terms[c * plane + (sums - staged.data)];
      for (int64_t i = 0; i < count; ++i) sums[c * staged.item_pitch + i] += more[i];
    };
    for_each_staged_line(addend, box, staged, [&](T* line, int64_t count) {
      if (run == 0) return add(line, count);
      for (int64_t i = 0; i < count; ++i) add(line + i * staged.pitch[2], run);
    });
  }
}

}  // namespace

template <class T>
void read_through_seam(const Volume& volume, const Box& box, const Staged<T>& staged) {
  for_each_item(volume, staged, [&](const Volume& item, const Staged<T>& buffer) {
    for_each_piece(item, [&](const PiecePart& part) {
      read_piece(part, item, box, staged_part(item, buffer, part.channels));
    });
  });
}

template <class T>
void finish_in_seam(const Volume& volume, const Box& box, const Staged<T>& staged) {
  const Seam& seam = *volume.fused.seam;
  for_each_item(volume, staged, [&](const Volume& item, const Staged<T>& buffer) {
    if (!seam.map.is_identity()) {
      map_in_place(StagedMap<T>(seam.map, item.fused, channels_of(item)), item, box, buffer);
    }
    if (seam.residual) add_box(same_part(*seam.residual, item), box, buffer);
    if (seam.moments) seam.moments->add(moments_of(item, box, buffer));
  });
}

template void read_through_seam(const Volume&, const Box&, const Staged<float>&);
template void read_through_seam(const Volume&, const Box&, const Staged<double>&);
template void finish_in_seam(const Volume&, const Box&, const Staged<float>&);
template void finish_in_seam(const Volume&, const Box&, const Staged<double>&);

}  // namespace torchops::TORCHOPS_TARGET
