// What front ends do with tensors: check them, allocate them and dispatch on their dtype.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <ostream>

#include "core/aten.h"
#include "core/boundary.h"
#include "core/device.h"
#include "core/errors.h"
#include "core/scalar.h"

namespace torchops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// These print as Python shows them: (2, 3), float32 and cuda:0.
struct ShowSizes {
  Sizes sizes;
};
struct ShowDtype {
  ScalarType dtype;
};
struct ShowDevice {
  Device device;
};
std::ostream& operator<<(std::ostream& out, ShowSizes shown);
std::ostream& operator<<(std::ostream& out, ShowDevice shown);
std::ostream& operator<<(std::ostream& out, ShowDtype shown);

void check_rank(const Checks& check, const char* name, const Tensor& tensor, int64_t rank,
                const char* axes);
void check_shape(const Checks& check, const char* name, const Tensor& tensor, Sizes expected);
void check_dtype(const Checks& check, const char* name, const Tensor& tensor, ScalarType expected);
void check_same_device(const Checks& check, const char* name, const Tensor& tensor,
                       const Tensor& other);
// All three.
void check_operand(const Checks& check, const char* name, const Tensor& tensor, Sizes shape,
                   ScalarType dtype, const Tensor& beside);

// A product of sizes. An overflow is an error.
int64_t checked_product(const Checks& check, Sizes sizes);

inline Device device_of(const Tensor& tensor) {
  return tensor.is_cpu() ? Device::kCpu : Device{tensor.get_device_index()};
}

// Uninitialised tensors, on huge pages when large. The strides must describe a dense layout.
Tensor empty(const Checks& check, Sizes sizes, ScalarType dtype, Device device = Device::kCpu);
Tensor empty_strided(const Checks& check, Sizes sizes, Sizes strides, ScalarType dtype,
                     Device device = Device::kCpu);

// The tensor itself if it is contiguous (or, for rows, its last axis is), else a copy.
Tensor contiguous(const Checks& check, const Tensor& tensor);
Tensor with_contiguous_rows(const Checks& check, const Tensor& tensor);

template <class T>
const T* read(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}
template <class T>
const T* read(const OptionalTensor& tensor) {
  return tensor ? read<T>(*tensor) : nullptr;
}
template <class T>
T* write(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

// The dtype of Compute<S>.
constexpr ScalarType compute_dtype(ScalarType dtype) {
  return dtype == ScalarType::Double ? dtype : ScalarType::Float;
}

// Each dispatcher calls body.operator()<S>() with the C++ type S of `dtype`.
template <class Body>
auto dispatch_wide_float(const Checks& check, const char* name, ScalarType dtype, Body&& body) {
  if (dtype == ScalarType::Double) return body.template operator()<double>();
  check(dtype == ScalarType::Float, name, " must be float32 or float64, got ", ShowDtype{dtype});
  return body.template operator()<float>();
}

template <class Body>
auto dispatch_float(const Checks& check, const char* name, ScalarType dtype, Body&& body) {
  switch (dtype) {
    case ScalarType::Float:
      return body.template operator()<float>();
    case ScalarType::Double:
      return body.template operator()<double>();
    case ScalarType::BFloat16:
      return body.template operator()<BFloat16>();
    case ScalarType::Half:
      return body.template operator()<Half>();
    default:
      check.fail(name, " must be float32, float64, bfloat16 or float16, got ", ShowDtype{dtype});
  }
}

// Integers and floats.
template <class Body>
auto dispatch_real(const Checks& check, const char* name, ScalarType dtype, Body&& body) {
  switch (dtype) {
    case ScalarType::Long:
      return body.template operator()<int64_t>();
    case ScalarType::Int:
      return body.template operator()<int32_t>();
    case ScalarType::Short:
      return body.template operator()<int16_t>();
    case ScalarType::Char:
      return body.template operator()<int8_t>();
    case ScalarType::UInt64:
      return body.template operator()<uint64_t>();
    case ScalarType::UInt32:
      return body.template operator()<uint32_t>();
    case ScalarType::UInt16:
      return body.template operator()<uint16_t>();
    case ScalarType::Byte:
      return body.template operator()<uint8_t>();
    case ScalarType::Float:
    case ScalarType::Double:
    case ScalarType::BFloat16:
    case ScalarType::Half:
      return dispatch_float(check, name, dtype, body);
    default:
      check.fail(name, " must have an integer or float dtype, got ", ShowDtype{dtype});
  }
}

}  // namespace torchops
