// Indices become rows a block at a time, on the stack, so no other kernel depends on their type.
#include "cpu/vec.h"
#include "ops/subtensor/subtensor.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// Widens a block of indices to Wide. An unsigned one that would turn negative saturates.
template <class S, class Wide>
void widen_block(const Indices& indices, int64_t begin, int64_t count, Wide* block) {
  const auto widened = [](S value) {
    if constexpr (std::is_same_v<S, uint64_t>) value = std::min<S>(value, INT64_MAX);
    return static_cast<Wide>(static_cast<Compute<S>>(value));
  };
  indices.axes.for_each_run(begin, count, [&](int64_t done, Offsets offsets, Axis run) {
    const S* __restrict from = static_cast<const S*>(indices.data) + offsets.from;
    Wide* __restrict to = block + done;
    if (run.from == 1) {
      for (int64_t k = 0; k < run.size; ++k) to[k] = widened(from[k]);
    } else {
      for (int64_t k = 0; k < run.size; ++k) to[k] = widened(from[k * run.from]);
    }
  });
}

using Wholes = Vec<int64_t>;

// Near 1.5 * 2^52 doubles are 1 apart, so there the bits of a sum count whole numbers up to 2^51.
constexpr double kOrigin = 0x1.8p52;
TORCHOPS_INLINE Wholes to_integers(Vec<double> wholes) {
  return (Wholes)((BitVec<double>)(wholes + kOrigin) - std::bit_cast<uint64_t>(kOrigin));
}

// Counts negative indices from the end, and checks the range. convert(values, index) gives the
// integers of a vector of the block, and returns the lanes that have none.
template <class Wide, class Convert>
bool resolve_block(const Wide* block, int64_t count, int64_t row_count, int64_t* rows,
                   Convert convert) {
  const auto limit = broadcast<uint64_t>(row_count);
  Wholes signs{};
  for (int64_t k = 0; k < count; k += kLanes<Wide>) {
    Wholes row;
    const Wholes refused = convert(load_first(block + k, count - k), row);
    row = row < 0 ? row + row_count : row;
    row = (Vec<uint64_t>)row < limit ? row | refused : broadcast(Indices::kNoRow);
    store_first(rows + k, row, count - k);
    signs |= row;
  }
  int64_t sign = 0;
  for (int lane = 0; lane < kLanes<Wide>; ++lane) sign |= signs[lane];
  return sign >= 0;
}

// Every rounding leaves whole numbers as they are, so a block is first read as if it had no others.
bool resolve_floats(double* block, int64_t count, const Indices& indices, int64_t* rows) {
  const auto resolve = [&] {
    return resolve_block(
        block, count, indices.row_count, rows, [](Vec<double> value, Wholes& index) {
          index = to_integers(value);
          return (Wholes)((value + kOrigin - kOrigin != value) | (value * value >= 0x1p102));
        });
  };
  if (resolve()) return true;
  for (int64_t k = 0; k < count; k += kLanes<double>) {
    store(block + k, to_whole(load_first(block + k, count - k), indices.rounding));
  }
  return resolve();
}

}  // namespace

template <class S>
bool read_rows(const Indices& indices, int64_t begin, int64_t count, int64_t* rows) {
  if constexpr (std::is_integral_v<S>) {
    widen_block<S>(indices, begin, count, rows);
    return resolve_block(rows, count, indices.row_count, rows, [](Wholes value, Wholes& index) {
      index = value;
      return Wholes{};
    });
  } else {
    alignas(kVectorBytes) double block[Indices::kBlock];
    widen_block<S>(indices, begin, count, block);
    return resolve_floats(block, count, indices, rows);
  }
}

#define INSTANTIATE(S) template bool read_rows<S>(const Indices&, int64_t, int64_t, int64_t*);
INSTANTIATE(float)
INSTANTIATE(double)
INSTANTIATE(BFloat16)
INSTANTIATE(Half)
INSTANTIATE(int8_t)
INSTANTIATE(int16_t)
INSTANTIATE(int32_t)
INSTANTIATE(int64_t)
INSTANTIATE(uint8_t)
INSTANTIATE(uint16_t)
INSTANTIATE(uint32_t)
INSTANTIATE(uint64_t)

}  // namespace torchops::TORCHOPS_TARGET
