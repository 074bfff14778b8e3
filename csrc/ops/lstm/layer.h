// The checked arguments that the LSTM's forward and backward ops share.
#pragma once

#include "core/tensor.h"
#include "ops/lstm/lstm.h"

namespace torchops {

// The ops' tensor arguments, in the schema's order. The first five come once per direction.
enum LstmArgument {
  kInput,
  kWeightIh,
  kBias,
  kWeightHh,
  kWeightHr,
  kPerDirection,
  kH0 = 2 * kPerDirection,
  kC0,
  kDifferentiableCount,
  kLengths = kDifferentiableCount,
  kMask,
  kReset,
  kDropout,
  kTensorCount
};

using LstmTensors = std::array<OptionalTensor, kTensorCount>;
using LstmResultTensors = std::array<OptionalTensor, 4>;  // output, h_n, c_n, cells

// Reads the discrete inputs on the host. `rows` is the number of live steps, or if no
// array is packed may be that of all steps.
LstmSchedule read_schedule(const Checks& check, const LstmSizes& sizes,
                           const OptionalTensor& lengths, const OptionalTensor& mask,
                           const OptionalTensor& reset, int64_t rows);
void check_discrete_shapes(const Checks& check, const LstmSizes& sizes,
                           const OptionalTensor& lengths, const OptionalTensor& mask,
                           const OptionalTensor& reset);

class LstmLayer {
 public:
  // Takes over the values of a boxed call, and moves `stack` past them.
  explicit LstmLayer(StableIValue*& stack);

  bool is_reversed(int direction) const { return reverse_ != (direction == 1); }
  // (batch, width) for one direction, (2, batch, width) for two.
  std::vector<int64_t> state_shape(int64_t width) const;
  std::vector<int64_t> sequence_shape(int64_t width) const {
    return frames_shape(sizes.packed_results, sizes.directions * width);
  }
  int64_t saved_size() const;
  bool is_compact() const {
    return sizes.packed_input || sizes.packed_results || rows < sizes.frames * sizes.batch;
  }
  Tensor empty(Sizes shape) const {
    return torchops::empty(check, shape, dtype, device_of(*tensors[kInput]));
  }
  LstmSchedule schedule() const {
    return read_schedule(check, sizes, tensors[kLengths], tensors[kMask], tensors[kReset], rows);
  }

  // One direction's share of tensors shaped like the arguments, or like the four results.
  template <class T>
  LstmOperands<T> operands(const LstmTensors& given, int direction) const {
    const OptionalTensor* own = &given[direction * kPerDirection];
    const bool own_input = tensors[direction * kPerDirection].has_value();
    return {frames_of<T>(own_input ? own[kInput] : given[kInput], 0),
            at<T>(own[kWeightIh], 0),
            at<T>(own[kBias], 0),
            at<T>(own[kWeightHh], 0),
            at<T>(own[kWeightHr], 0),
            at<T>(given[kH0], direction * sizes.batch * sizes.output),
            at<T>(given[kC0], direction * sizes.batch * sizes.hidden)};
  }

  template <class T>
  LstmResults<T> results(const LstmResultTensors& given, int direction) const {
    const auto& [output, h_n, c_n, cells] = given;
    return {frames_of<T>(output, direction * sizes.output),
            frames_of<T>(return_cells ? cells : std::nullopt, direction * sizes.hidden),
            at<T>(h_n, direction * sizes.batch * sizes.output),
            at<T>(c_n, direction * sizes.batch * sizes.hidden)};
  }

  template <class T>
  const T* dropout(int direction) const {
    return at<const T>(tensors[kDropout], direction * sizes.batch * sizes.output);
  }

  template <class T>
  T* saved(const OptionalTensor& all, int direction) const {
    return at<T>(all, direction * (saved_size() / sizes.directions));
  }

  LstmTensors tensors;
  Checks check{"lstm"};
  LstmSizes sizes;
  int64_t rows;  // of each packed array, and of the saved state in each direction
  ScalarType dtype;
  bool return_cells;

 private:
  template <class T>
  static T* at(const OptionalTensor& tensor, int64_t offset) {
    if (!tensor || tensor->numel() == 0) return nullptr;
    if constexpr (std::is_const_v<T>) {
      return read<T>(*tensor) + offset;
    } else {
      return write<T>(*tensor) + offset;
    }
  }

  template <class T>
  static FrameArray<T> frames_of(const OptionalTensor& tensor, int64_t offset) {
    if (!tensor) return {};
    return {at<T>(tensor, offset), tensor->stride(0), tensor->stride(1)};
  }

  std::vector<int64_t> frames_shape(bool packed, int64_t width) const;
  void check_operands();

  bool reverse_;
};

}  // namespace torchops
