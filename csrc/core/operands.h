// What the front ends of the ops that move slices share: views, broadcasting and in-place safety.
#pragma once

#include <vector>

#include "core/tensor.h"

namespace torchops {

// A tensor's geometry, free to be rearranged.
struct View {
  std::vector<int64_t> sizes, strides;

  explicit View(const Tensor& tensor);
  View(std::vector<int64_t> sizes, std::vector<int64_t> strides);

  int64_t rank() const { return sizes.size(); }

  // With stride 0 along the axes that it lacks.
  View broadcast_to(const Checks& check, const char* name, Sizes shape) const;

  // With `parts` scalars in place of each element, along a new last axis.
  View split_elements(int64_t parts) &&;
};

void check_axis(const Checks& check, const char* name, int64_t axis, int64_t rank);

// A CPU tensor whose elements are all one zero, which is how the backward passes start a gradient.
Tensor expanded_zeros(const Checks& check, Sizes sizes, ScalarType dtype);
// Reads the tensor, which must be on the CPU.
bool is_expanded_zero(const Tensor& tensor);

// A contiguous copy in fresh memory on the same device.
Tensor fresh_copy(const Checks& check, const Tensor& tensor);
Tensor zeros(const Checks& check, Sizes sizes, ScalarType dtype, Device device = Device::kCpu);

// Fills a contiguous tensor with zeros.
void clear(const Tensor& dense);

// Refuses a target of an in-place op in which two elements may share an address.
void check_no_self_overlap(const Checks& check, const char* name, const Tensor& target);

// `input`, or a copy if writing to `target` could change it.
Tensor apart_from(const Checks& check, const Tensor& input, const Tensor& target);

// Sums treat a complex number as two reals.
constexpr ScalarType real_dtype(ScalarType dtype) {
  return dtype == ScalarType::ComplexHalf     ? ScalarType::Half
         : dtype == ScalarType::ComplexFloat  ? ScalarType::Float
         : dtype == ScalarType::ComplexDouble ? ScalarType::Double
                                              : dtype;
}
constexpr int64_t real_parts(ScalarType dtype) { return real_dtype(dtype) == dtype ? 1 : 2; }

// Calls body.operator()<S>() with the type that `dtype` is summed as. Integers of either sign wrap
// around alike, so they are all summed as unsigned ones.
template <class Body>
auto dispatch_summand(const Checks& check, const char* name, ScalarType dtype, Body&& body) {
  if (dtype == ScalarType::Bool) return body.template operator()<bool>();
  return dispatch_real(check, name, real_dtype(dtype), [&]<class S>() {
    if constexpr (std::is_integral_v<S>) {
      return body.template operator()<std::make_unsigned_t<S>>();
    } else {
      return body.template operator()<S>();
    }
  });
}

}  // namespace torchops
