// The work between two convolutions, done on each box as it passes between memory and the cache.
//
// A volume that is read through a seam is never stored. It is a row of pieces along the channels:
//   source[n, c, v] = map(stored[n, c - first channel, v / repeats]),   and zero in the padding.
// One that is written through a seam gets
//   stored = map(result) + residual,   whose moments the next norm needs.
#pragma once

#include <vector>

#include "volume/moments.h"

namespace torchops {

enum class Activation { kNone, kRelu, kLeaky, kGelu, kSilu, kElu };

// y = activation((x - centre) slope + constant). Every activation takes 0 to 0.
struct Map {
  int64_t channels = 0;
  std::vector<double> centres, slopes, constants;  // (batch, channels), or all empty
  Activation activation = Activation::kNone;
  std::vector<double> leaks;  // (channels): kLeaky's slope, and kElu's scale, below zero

  bool is_affine() const { return !slopes.empty(); }
  bool is_identity() const { return !is_affine() && activation == Activation::kNone; }
};

struct Piece {
  Volume stored;
  int64_t first_channel;
  Triple repeats;
  Map map;
};

struct Seam {
  std::vector<Piece> pieces;  // of a volume that is read

  Map map;
  const Volume* residual = nullptr;
  Moments* moments = nullptr;
};

}  // namespace torchops
