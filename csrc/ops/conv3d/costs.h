// The constants of the estimates by which the planner chooses a kernel, in cycles of one core.
// They were fitted on AMD's Zen 2, Zen 3 and Zen 5 and on Intel's Ice Lake, with two cores each.
// `python -m benchmarks.fit.conv3d` fits them again.
#pragma once

#include "core/cost.h"

namespace torchops {

struct Conv3dCosts {
  // For a vector's multiplication, against a floor of 0.5 at two FMAs and two loads a cycle; and
  // where there are more loads to it.
  Cost product{"product", 0.53};
  Cost one_column_product{"one_column_product", 0.7};
  Cost source_lanes_product{"source_lanes_product", 0.65};
  // To sum the lanes of a vector, and to move one between memory and a buffer.
  Cost lane_sum{"lane_sum", 4};
  Cost staging{"staging", 6};
  // To transpose a vector of weights, which unlike voxels come from memory in short runs, unless a
  // filter has one tap.
  Cost reorder{"reorder", 32};
  Cost one_tap_reorder{"one_tap_reorder", 10};

  // Skipping the padding. Starting and ending a product takes as long as so many of its steps. Each
  // piece of a weight gradient has a set-up, and writes a little of every cache line.
  Cost steps_per_product{"steps_per_product", 6};
  Cost piece{"piece", 5e4};
  Cost scattering_ratio{"scattering_ratio", 4};

  // Planar. To load a vector that straddles two cache lines, to finish a vector of sums, and an
  // FMA's latency, which is that of a step of a tile.
  Cost planar_load{"planar_load", 1.2};
  Cost planar_finish{"planar_finish", 1.5};
  Cost planar_latency{"planar_latency", 5};
  // To stage a vector as it lies, and a line of any length.
  Cost planar_copy{"planar_copy", 3};
  Cost planar_line{"planar_line", 8};
  // The weight gradient against the target: its tiles are narrower, and its boxes smaller.
  Cost planar_weight_ratio{"planar_weight_ratio", 1.6};
  Cost strided_planar_weight_ratio{"strided_planar_weight_ratio", 2.4};

  // Unfolded. One operand is not packed, so a product takes longer, with 32 registers and with 16.
  Cost unfolded_setup{"unfolded_setup", 3e4};
  Cost unfolded_ratio_32{"unfolded_ratio_32", 1.25};
  Cost unfolded_ratio_16{"unfolded_ratio_16", 1.5};
  // For the target: to fetch a weight, if that is slower than using it, and to unfold a vector.
  Cost unfolded_fetch{"unfolded_fetch", 1};
  Cost unfold_vector{"unfold_vector", 8};
  // For the weight gradient: to unfold an element, and to write a vector of the result.
  Cost unfold_element{"unfold_element", 1.2};
  Cost unfolded_write{"unfolded_write", 14};

  // Winograd. For each point: to stage and transform a vector of channels, and to multiply a tile
  // by a vector of weights, among several or alone.
  Cost winograd_setup{"winograd_setup", 3e4};
  Cost transform{"transform", 4.5};
  Cost tile_product{"tile_product", 0.55};
  Cost narrow_tile_product{"narrow_tile_product", 0.65};
  // For a vector of weights: to pack it, and to fetch it with 0, 1 or 2 axes left to transform.
  Cost packing{"packing", 4};
  Cost fetch_ready{"fetch_ready", 1};
  Cost fetch_one_axis{"fetch_one_axis", 3};
  Cost fetch_two_axes{"fetch_two_axes", 4.5};
  // For a vector of their gradient: to add to its sum, and to transform that back and merge it.
  Cost sum_per_block{"sum_per_block", 2.5};
  Cost sum_per_slab{"sum_per_slab", 3};

  // For each of PyTorch's multiplications with AVX512-BF16, with its reordering.
  Cost stock_bfloat16_product{"stock_bfloat16_product", 0.022};
};

inline constinit Conv3dCosts conv3d_costs;

}  // namespace torchops
