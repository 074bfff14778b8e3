#include "core/tensor.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "core/fresh_memory.h"

namespace torchops {

std::ostream& operator<<(std::ostream& out, ShowSizes shown) {
  out << '(';
  for (size_t axis = 0; axis < shown.sizes.size(); ++axis) {
    out << (axis ? ", " : "") << shown.sizes[axis];
  }
  return out << (shown.sizes.size() == 1 ? ",)" : ")");
}

std::ostream& operator<<(std::ostream& out, ShowDevice shown) {
  if (shown.device == Device::kCpu) return out << "cpu";
  return out << "cuda:" << static_cast<int>(shown.device);
}

std::ostream& operator<<(std::ostream& out, ShowDtype shown) {
  static constexpr std::pair<ScalarType, const char*> kRenamed[] = {
      {ScalarType::Byte, "uint8"},
      {ScalarType::Char, "int8"},
      {ScalarType::Short, "int16"},
      {ScalarType::Int, "int32"},
      {ScalarType::Long, "int64"},
      {ScalarType::Half, "float16"},
      {ScalarType::Float, "float32"},
      {ScalarType::Double, "float64"},
      {ScalarType::ComplexHalf, "complex32"},
      {ScalarType::ComplexFloat, "complex64"},
      {ScalarType::ComplexDouble, "complex128"}};
  for (const auto& [dtype, name] : kRenamed) {
    if (dtype == shown.dtype) return out << name;
  }
  for (const char letter : std::string(torch::headeronly::toString(shown.dtype))) {
    out << static_cast<char>(std::tolower(letter));
  }
  return out;
}

void check_rank(const Checks& check, const char* name, const Tensor& tensor, int64_t rank,
                const char* axes) {
  if (tensor.dim() == rank) return;
  check.fail(name, " must have shape ", axes, ", got ", ShowSizes{tensor.sizes()});
}

void check_shape(const Checks& check, const char* name, const Tensor& tensor, Sizes expected) {
  const Sizes sizes = tensor.sizes();
  check(sizes.equals(expected), name, " must have shape ", ShowSizes{expected}, ", got ",
        ShowSizes{sizes});
}

void check_dtype(const Checks& check, const char* name, const Tensor& tensor, ScalarType expected) {
  const ScalarType dtype = tensor.scalar_type();
  check(dtype == expected, name, " must be ", ShowDtype{expected}, ", got ", ShowDtype{dtype});
}

void check_same_device(const Checks& check, const char* name, const Tensor& tensor,
                       const Tensor& other) {
  const Device device = device_of(tensor), expected = device_of(other);
  check(device == expected, name, " must be on ", ShowDevice{expected}, ", got ",
        ShowDevice{device});
}

void check_operand(const Checks& check, const char* name, const Tensor& tensor, Sizes shape,
                   ScalarType dtype, const Tensor& beside) {
  check_shape(check, name, tensor, shape);
  check_dtype(check, name, tensor, dtype);
  check_same_device(check, name, tensor, beside);
}

int64_t checked_product(const Checks& check, Sizes sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) {
    check(size >= 0 && !__builtin_mul_overflow(product, size, &product), "a buffer of shape ",
          ShowSizes{sizes}, " is too large");
  }
  return product;
}

Tensor empty_strided(const Checks& check, Sizes sizes, Sizes strides, ScalarType dtype,
                     Device device) {
  using torch::stable::detail::from;
  using torch::stable::detail::to;
  const auto code = to<int32_t>(from(dtype));
  const auto element_bytes = static_cast<int64_t>(aoti_torch_dtype_element_size(code));
  const int64_t bytes = checked_product(check, {checked_product(check, sizes), element_bytes});
  const bool on_cpu = device == Device::kCpu;
  const int32_t device_type = on_cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda();
  AtenTensorHandle handle;
  const auto status =
      aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), code, device_type,
                               on_cpu ? 0 : static_cast<int32_t>(device), &handle);
  check(status == AOTI_TORCH_SUCCESS, "out of memory on ", ShowDevice{device}, ": cannot allocate ",
        bytes, " bytes for a tensor of shape ", ShowSizes{sizes});
  Tensor tensor(handle);
  if (on_cpu) prepare_fresh_memory(tensor.mutable_data_ptr(), bytes);
  return tensor;
}

Tensor empty(const Checks& check, Sizes sizes, ScalarType dtype, Device device) {
  std::array<int64_t, 8> few;  // which spare a small call a malloc
  std::vector<int64_t> many(sizes.size() > few.size() ? sizes.size() : 0);
  int64_t* const strides = many.empty() ? few.data() : many.data();
  std::fill_n(strides, sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    strides[axis - 1] = checked_product(check, {strides[axis], std::max<int64_t>(sizes[axis], 1)});
  }
  return empty_strided(check, sizes, Sizes(strides, sizes.size()), dtype, device);
}

Tensor contiguous(const Checks& check, const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor;
  Tensor copy = empty(check, tensor.sizes(), tensor.scalar_type(), device_of(tensor));
  aten::copy(copy, tensor);
  return copy;
}

Tensor with_contiguous_rows(const Checks& check, const Tensor& tensor) {
  return tensor.stride(-1) == 1 || tensor.size(-1) <= 1 ? tensor : contiguous(check, tensor);
}

}  // namespace torchops
