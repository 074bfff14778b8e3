// Seams as the fused ops get them. Those are private, and take float32 and float64 alone.
#pragma once

#include "core/tensor.h"
#include "volume/seam.h"

namespace torchops {

// For schemas.
#define TORCHOPS_SOURCE "Tensor[] source, int[] source_steps"
#define TORCHOPS_TARGET_AND_RESULT                                                                \
  "Tensor(a!)[] target, int activation, Tensor[] residual, int[] residual_steps, bool measures) " \
  "-> Tensor"

using Tensors = std::vector<Tensor>;

// A volume to read. Each piece has three tensors: its volume, and its map's (3, N, C) factors and
// (1,) or (C,) leaks, which are empty where it has none. And it has four steps: its activation, and
// its repeats along each axis.
class Source {
 public:
  Source(const Checks& check, const char* name, const Tensors& tensors, Sizes steps);
  Source(const Source&) = delete;

  const Tensor& first() const { return first_; }
  const std::array<int64_t, 5>& shape() const { return shape_; }
  const Seam& seam() const { return seam_; }
  // Its strides are those that it would be stored with.
  const Volume& fused() const { return volume_; }
  // The same, without a seam if it needs none.
  const Volume& volume() const { return is_stored() ? seam_.pieces[0].stored : volume_; }
  bool is_planar() const { return volume_.strides[2] == 1; }

  void note_work() const;

 private:
  bool is_stored() const;

  Tensor first_;
  std::array<int64_t, 5> shape_;
  Seam seam_;
  Volume volume_;
};

// A volume to write: a piece without repeats, whose map is applied to the results.
class Target {
 public:
  // `residual` may have no pieces.
  Target(const Checks& check, const Tensors& piece, int64_t activation, const Tensors& residual,
         Sizes residual_steps, bool measures);
  Target(const Target&) = delete;

  const Tensor& tensor() const { return tensor_; }
  const Volume& volume() const { return volume_; }

  // Once it is written: (2, N, C) in float64, each plane's mean and biased variance; or if it does
  // not measure, an empty tensor.
  Tensor moments();

  void note_work() const;

 private:
  const Checks& check_;
  Tensor tensor_;
  bool measures_;
  std::optional<Source> residual_;
  Moments moments_;
  Seam seam_;
  Volume volume_;
};

}  // namespace torchops
