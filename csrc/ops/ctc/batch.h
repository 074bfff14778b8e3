// The checked arguments that every CTC op shares.
#pragma once

#include "core/tensor.h"
#include "ops/ctc/ctc.h"

namespace torchops {

class CtcBatch {
 public:
  CtcBatch(const Checks& check, const Tensor& log_probs, const Tensor& targets,
           const OptionalTensor& input_lengths, const OptionalTensor& target_lengths, int64_t blank,
           bool batch_first);
  CtcBatch(const CtcBatch&) = delete;

  // Views a tensor that has the scores' shape.
  template <class S>
  FrameArray<S> view(S* data, const Tensor& tensor) const {
    return {data, tensor.stride(batch_first_ ? 1 : 0), tensor.stride(batch_first_ ? 0 : 1)};
  }

  Tensor scores;  // log_probs, with contiguous classes
  int64_t frames, size, classes;
  int64_t saved_size;  // room for any records that arguments of these shapes can need
  std::vector<CtcSequence> sequences;

 private:
  bool batch_first_;
  std::vector<int64_t> label_slots_, alphabets_;
};

}  // namespace torchops
