#include "ops/fft_conv/fft_conv_cuda.h"

#include "ops/fft_conv/front_end.h"

STABLE_TORCH_LIBRARY_IMPL(torchops, CUDA, library) {
  torchops::tiling::implement<torchops::cuda::TileKernels>(library);
}
