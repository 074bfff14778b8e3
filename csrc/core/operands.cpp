#include "core/operands.h"

#include <algorithm>
#include <cstring>

#include "core/thread_pool.h"

namespace torchops {
namespace {

constexpr int64_t kBytesPerThread = 256 << 10;

int64_t byte_count(const Tensor& dense) { return dense.numel() * dense.element_size(); }

// From the first byte of a tensor with elements to just past its last.
std::pair<uintptr_t, uintptr_t> address_range(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) span += (sizes[axis] - 1) * strides[axis];
  const auto first = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  return {first, first + span * tensor.element_size()};
}

}  // namespace

View::View(const Tensor& tensor) : View(tensor.sizes().vec(), tensor.strides().vec()) {}

View::View(std::vector<int64_t> sizes, std::vector<int64_t> strides)
    : sizes(std::move(sizes)), strides(std::move(strides)) {}

View View::broadcast_to(const Checks& check, const char* name, Sizes shape) const {
  View result(shape.vec(), std::vector<int64_t>(shape.size(), 0));
  const int64_t missing = result.rank() - rank();
  for (int64_t axis = 0; axis < rank(); ++axis) {
    check(missing >= 0 && (sizes[axis] == 1 || sizes[axis] == shape[missing + axis]), name,
          " must broadcast to ", ShowSizes{shape}, ", got ", ShowSizes{sizes});
    if (sizes[axis] != 1) result.strides[missing + axis] = strides[axis];
  }
  return result;
}

View View::split_elements(int64_t parts) && {
  View result = std::move(*this);
  if (parts == 1) return result;
  for (int64_t& stride : result.strides) stride *= parts;
  result.sizes.push_back(parts);
  result.strides.push_back(1);
  return result;
}

void check_axis(const Checks& check, const char* name, int64_t axis, int64_t rank) {
  check.index(0 <= axis && axis < rank, name, " must be one of ", rank, " axes, got ", axis);
}

bool is_expanded_zero(const Tensor& tensor) {
  const auto is_zero = [](auto value) { return value == 0; };
  return tensor.numel() > 0 && std::ranges::all_of(tensor.strides(), is_zero) &&
         std::all_of(read<char>(tensor), read<char>(tensor) + tensor.element_size(), is_zero);
}

void clear(const Tensor& dense) {
  if (!dense.is_cpu()) {
    aten::zero(dense);
    return;
  }
  char* to = write<char>(dense);
  cpu::parallel_for(byte_count(dense), kBytesPerThread,
                    [&](int64_t begin, int64_t end) { std::memset(to + begin, 0, end - begin); });
}

Tensor zeros(const Checks& check, Sizes sizes, ScalarType dtype, Device device) {
  Tensor result = empty(check, sizes, dtype, device);
  clear(result);
  return result;
}

Tensor expanded_zeros(const Checks& check, Sizes sizes, ScalarType dtype) {
  checked_product(check, sizes);
  const Tensor zero = zeros(check, {}, dtype);
  const std::vector<int64_t> strides(sizes.size());
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(zero.get(), sizes.size(), sizes.data(),
                                                        strides.data(), 0, &handle));
  return Tensor(handle);
}

Tensor fresh_copy(const Checks& check, const Tensor& tensor) {
  if (!tensor.is_cpu()) {
    Tensor copy = empty(check, tensor.sizes(), tensor.scalar_type(), device_of(tensor));
    aten::copy(copy, tensor, /*queued=*/true);
    return copy;
  }
  if (tensor.numel() == 0 || is_expanded_zero(tensor)) {
    return zeros(check, tensor.sizes(), tensor.scalar_type());
  }
  if (!tensor.is_contiguous()) return contiguous(check, tensor);
  Tensor copy = empty(check, tensor.sizes(), tensor.scalar_type());
  char* to = write<char>(copy);
  const char* from = read<char>(tensor);
  cpu::parallel_for(byte_count(copy), kBytesPerThread, [&](int64_t begin, int64_t end) {
    std::memcpy(to + begin, from + begin, end - begin);
  });
  return copy;
}

void check_no_self_overlap(const Checks& check, const char* name, const Tensor& target) {
  if (target.is_contiguous()) return;
  const Sizes sizes = target.sizes(), strides = target.strides();
  // Each stride must clear everything that the smaller strides reach.
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    int64_t reach = 0;
    for (size_t other = 0; other < sizes.size(); ++other) {
      if (other == axis || strides[other] > strides[axis]) continue;
      reach += (sizes[other] - 1) * strides[other];
    }
    check(sizes[axis] == 1 || strides[axis] > reach, name,
          " cannot be written in place, as its elements may overlap: it has shape ",
          ShowSizes{sizes}, " and strides ", ShowSizes{strides});
  }
}

Tensor apart_from(const Checks& check, const Tensor& input, const Tensor& target) {
  if (input.numel() == 0 || target.numel() == 0 || device_of(input) != device_of(target))
    return input;
  const auto [input_begin, input_end] = address_range(input);
  const auto [target_begin, target_end] = address_range(target);
  return input_begin < target_end && target_begin < input_end ? fresh_copy(check, input) : input;
}

}  // namespace torchops
