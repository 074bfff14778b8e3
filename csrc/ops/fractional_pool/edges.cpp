// `make_edges` of torchops/ops/fractional_pool.py in one call, for sizes on the CPU. Its twenty
// small PyTorch ops would take longer than pooling a small batch.
#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <vector>

#include "core/tensor.h"
#include "core/thread_pool.h"

namespace torchops {
namespace {

constexpr Checks check("fractional_edges");
constexpr int64_t kEdgesPerThread = 1 << 10;

void spread_evenly(int64_t size, int64_t count, int64_t* edges) {
  for (int64_t i = 1; i <= count; ++i) edges[i] = (2 * i * (size - 1) + count) / (2 * count);
}

using Order = std::vector<std::pair<uint64_t, int64_t>>;  // the bits of a key sort as it does

// Step i is 2 if the i-th smallest key is one of the first few.
void shuffle_steps(int64_t size, int64_t count, const double* keys, Order& order, int64_t* edges) {
  order.resize(count);
  for (int64_t i = 0; i < count; ++i) order[i] = {std::bit_cast<uint64_t>(keys[i]), i};
  std::ranges::sort(order);
  for (int64_t i = 0; i < count; ++i)
    edges[i + 1] = edges[i] + 1 + (order[i].second < size - count - 1);
}

// `keys` is (batch, room) and from 0 to 1, or absent for even edges.
std::tuple<Tensor, Tensor> make_edges(const Tensor& sizes, const OptionalTensor& keys,
                                      double factor, int64_t room) {
  check(sizes.dim() == 1 && 0 <= room && room < 1 << 26 && 1 < factor && factor <= 2,
        "sizes must have one axis, with room for their edges");
  check_dtype(check, "sizes", sizes, ScalarType::Long);
  const int64_t batch = sizes.size(0);
  if (keys) check_operand(check, "keys", *keys, {batch, room}, ScalarType::Double, sizes);
  const Tensor dense = contiguous(check, sizes);
  check(!keys || keys->is_contiguous(), "keys must be contiguous");
  const Tensor edges = empty(check, {batch, room + 1}, ScalarType::Long);
  const Tensor counts = empty(check, {batch}, ScalarType::Long);
  const int64_t* const all_sizes = read<int64_t>(dense);
  const double* const all_keys = read<double>(keys);
  int64_t *const all_edges = write<int64_t>(edges), *const all_counts = write<int64_t>(counts);
  cpu::parallel_for(batch, ceil_div(kEdgesPerThread, room + 1), [&](int64_t begin, int64_t end) {
    Order order;
    for (int64_t b = begin; b < end; ++b) {
      const int64_t size = all_sizes[b];
      check(2 <= size && size < 1 << 26, "sizes must be from 2 to 2^26 - 1, got ", size);
      const int64_t count = all_counts[b] = std::min<int64_t>(std::ceil(size / factor), size - 1);
      check(count <= room, "a size of ", size, " needs room for ", count, " windows, got ", room);
      int64_t* const own = all_edges + b * (room + 1);
      own[0] = 0;
      all_keys ? shuffle_steps(size, count, all_keys + b * room, order, own)
               : spread_evenly(size, count, own);
      std::fill(own + count + 1, own + room + 1, -1);
    }
  });
  return {edges, counts};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "_fractional_edges(Tensor sizes, Tensor? keys, float factor, int room) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_fractional_edges", boxed<make_edges>);
}

}  // namespace torchops
