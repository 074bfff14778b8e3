// Cycles that the estimates of several algorithms share.
#pragma once

namespace torchops::TORCHOPS_TARGET {

// For a vector's multiplication, against a floor of 0.5 at two FMAs and two loads a cycle.
inline constexpr double kProductCycles = 0.53;
// To move a vector between memory and a buffer.
inline constexpr double kStagingCycles = 6;
// To transpose a vector of weights, which unlike voxels come from memory in short runs, unless a
// filter has one tap.
inline constexpr double kReorderCycles = 32, kOneTapReorderCycles = 10;

}  // namespace torchops::TORCHOPS_TARGET
