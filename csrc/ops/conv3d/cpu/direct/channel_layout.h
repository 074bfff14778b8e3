// The direct and depthwise algorithms: an implicit product of each patch with packed weights.
#pragma once

#include "ops/conv3d/cpu/direct/patch.h"

namespace torchops::TORCHOPS_TARGET {

// How the channels are dealt to products. A unit is the groups that share a patch: one, or a
// vector of them. A panel is the target channels of a unit that one product computes.
template <class T>
struct ChannelLayout {
  const Conv3d& conv;
  Lanes lanes;
  int64_t units = lanes == Lanes::kGroups ? ceil_div(conv.groups, kLanes<T>) : conv.groups;
  // A column is a vector of a group's target channels for kTargets, and otherwise one of them.
  int64_t column_channels = lanes == Lanes::kTargets ? kLanes<T> : 1;
  int64_t all_columns = ceil_div(conv.targets(), column_channels);
  int64_t panels = lanes == Lanes::kTargets
                       ? panels_for(all_columns)
                       : ceil_div(all_columns, lanes == Lanes::kGroups ? 1 : kMaxColumns);
  int64_t most_columns = ceil_div(all_columns, panels);
  // Elements of a column in a staged box, and of one step of the product in a patch.
  int64_t column_width = lanes == Lanes::kTargets || lanes == Lanes::kGroups ? kLanes<T> : 1;
  int64_t step_width = lanes == Lanes::kSources || lanes == Lanes::kGroups ? kLanes<T> : 1;

  cpu::Range columns(int64_t panel) const { return cpu::split(all_columns, panels, panel); }

  // The steps that each tap takes over so many source channels.
  int64_t steps(int64_t sources) const {
    return lanes == Lanes::kSources ? ceil_div(sources, kLanes<T>) : sources;
  }

  // A panel's channels of the target or the bias.
  Volume panel_of(const Volume& volume, int64_t unit, int64_t panel) const {
    if (lanes == Lanes::kGroups) {
      const int64_t first = unit * kLanes<T> * conv.targets() + panel;
      return volume.channel_range(first, groups_in(unit), conv.targets());
    }
    const cpu::Range range = channels(panel);
    return volume.channel_range(unit * conv.targets() + range.begin, range.size());
  }

  // A panel's weights, with the source channels as the batch.
  Volume weights(int64_t unit, int64_t panel) const {
    const cpu::Range range = channels(panel);
    if (lanes != Lanes::kGroups) {
      return conv.weight_of(unit).channel_range(range.begin, range.size());
    }
    Volume part = conv.weight_of(unit * kLanes<T>).channel_range(panel, groups_in(unit));
    part.channel_stride = conv.group_stride;
    return part;
  }

  // The source channels that a unit's patch is made of.
  Volume sources_of(int64_t item, int64_t unit, cpu::Range sources) const {
    const Volume source = conv.source.items(item, 1);
    if (lanes != Lanes::kGroups) {
      return source.channel_range(unit * conv.sources() + sources.begin, sources.size());
    }
    return source.channel_range(unit * kLanes<T> * conv.sources(),
                                groups_in(unit) * conv.sources());
  }

  void read_patch(const Patches& patches, int64_t item, const Box& box, int64_t unit,
                  cpu::Range sources, T* patch) const {
    const Volume source = sources_of(item, unit, sources);
    if (lanes != Lanes::kGroups) {
      return patches.read(source, box, patch, steps(sources.size()) * step_width);
    }
    for (int64_t c = sources.begin; c < sources.end; ++c, patch += kLanes<T>) {
      patches.read(source.channel_range(c, groups_in(unit), conv.sources()), box, patch, kLanes<T>);
    }
  }

  cpu::Range channels(int64_t panel) const {
    const auto [begin, end] = columns(panel);
    return {begin * column_channels, std::min(end * column_channels, conv.targets())};
  }

  int64_t groups_in(int64_t unit) const {
    return std::min<int64_t>(kLanes<T>, conv.groups - unit * kLanes<T>);
  }
};

}  // namespace torchops::TORCHOPS_TARGET
