// The emulated GPU. Tests set these through ctypes; __init__.py has the same layout.
#pragma once

namespace emulator {

enum Order { kAscending, kDescending, kShuffled };

struct Settings {
  int order;             // of blocks, warps and lanes
  int grid_blocks;       // the most in one launch
  int shared_bytes;      // the most for one block
  int discrete_on_host;  // whether the host gets to check discrete inputs before the kernels do
};

extern "C" [[gnu::visibility("default")]] Settings settings;

}  // namespace emulator
