// From indices to rows: checking them, sorting them, and finding the last of each.
#include "cuda/discrete.cuh"
#include "ops/subtensor/row.h"
#include "ops/subtensor/subtensor_cuda.h"

namespace torchops::cuda {
namespace {

// With no bits for the position, the keys are the rows.
__global__ void keys_kernel(IndexPlan plan, Keys keys) {
  for (const int64_t position : each_thread(plan.count)) {
    const int64_t row = visit_element(plan.indices, position, [&](auto index) {
      return row_of(index, plan.row_count, plan.rounding);
    });
    assert(row >= 0 && "torchops: an index must be in range, and whole with rounding='exact'");
    keys.data[position] =
        static_cast<uint64_t>(row) << keys.position_bits | (keys.position_bits ? position : 0);
  }
}

// One pass of a radix sort, from the lowest digit up. A warp takes a chunk of the keys in order,
// which keeps the sort stable.
struct Pass {
  static constexpr int kMostBits = 8, kMostDigits = 1 << kMostBits;

  int64_t count, chunk_size, chunks;
  int shift, bits;
  const uint64_t* from;
  uint64_t* to;
  uint64_t* counts;  // (digits, chunks), and then how many the chunks before have of the digit
  uint64_t* totals;  // (digits)

  constexpr int digits() const { return 1 << bits; }
  constexpr int digit_of(uint64_t key) const { return key >> shift & (digits() - 1); }
  constexpr int64_t end_of(int64_t chunk) const {
    return std::min(count, (chunk + 1) * chunk_size);
  }
};

// Near the root of the count, since one warp goes through a chunk and one through all the chunks.
int64_t chunk_size_for(int64_t count) {
  return std::max<int64_t>(Pass::kMostDigits, int64_t{1} << std::bit_width<uint64_t>(count) / 2);
}

template <class T>
__device__ T* entry_per_digit() {
  return shared_memory<T>() + threadIdx.x / kWarpSize * Pass::kMostDigits;
}

// Calls visit(i, values[0] + ... + values[i - 1]) for each i across the warp, and returns the
// total.
template <class Visit>
__device__ uint64_t warp_scan(const uint64_t* values, int64_t count, Visit visit) {
  uint64_t total = 0;
  for (int64_t first = 0; first < count; first += kWarpSize) {
    const int64_t i = first + lane();
    const uint64_t value = i < count ? values[i] : 0;
    uint64_t sum = value;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint64_t below = __shfl_up_sync(kWholeWarp, sum, distance);
      if (lane() >= distance) sum += below;
    }
    if (i < count) visit(i, total + sum - value);
    total += __shfl_sync(kWholeWarp, sum, kWarpSize - 1);
  }
  return total;
}

__global__ void count_kernel(Pass pass) {
  unsigned* counts = entry_per_digit<unsigned>();
  for (const int64_t chunk : each_warp(pass.chunks)) {
    for (const int64_t digit : across_warp(pass.digits())) counts[digit] = 0;
    __syncwarp();
    const int64_t first = chunk * pass.chunk_size;
    for (const int64_t i : across_warp(pass.end_of(chunk) - first)) {
      atomicAdd(&counts[pass.digit_of(pass.from[first + i])], 1u);
    }
    __syncwarp();
    for (const int64_t digit : across_warp(pass.digits())) {
      pass.counts[digit * pass.chunks + chunk] = counts[digit];
    }
  }
}

__global__ void scan_kernel(Pass pass) {
  for (const int64_t digit : each_warp(pass.digits())) {
    uint64_t* counts = pass.counts + digit * pass.chunks;
    const uint64_t total = warp_scan(
        counts, pass.chunks, [&](int64_t chunk, uint64_t before) { counts[chunk] = before; });
    if (lane() == 0) pass.totals[digit] = total;
  }
}

__global__ void place_kernel(Pass pass) {
  uint64_t* next = entry_per_digit<uint64_t>();
  for (const int64_t chunk : each_warp(pass.chunks)) {
    warp_scan(pass.totals, pass.digits(), [&](int64_t digit, uint64_t before) {
      next[digit] = before + pass.counts[digit * pass.chunks + chunk];
    });
    __syncwarp();
    const int64_t end = pass.end_of(chunk);
    for (int64_t first = chunk * pass.chunk_size; first < end; first += kWarpSize) {
      const bool present = first + lane() < end;
      const uint64_t key = present ? pass.from[first + lane()] : 0;
      const int digit = pass.digit_of(key);
      unsigned peers = __ballot_sync(kWholeWarp, present);  // the lanes with the same digit
      for (int bit = 0; bit < pass.bits; ++bit) {
        const unsigned ones = __ballot_sync(kWholeWarp, digit >> bit & 1);
        peers &= digit >> bit & 1 ? ones : ~ones;
      }
      const int rank = __popc(peers & ((1u << lane()) - 1));
      if (present) pass.to[next[digit] + rank] = key;
      __syncwarp();
      if (present && rank == 0) next[digit] += __popc(peers);
      __syncwarp();
    }
  }
}

__global__ void segment_ends_kernel(Keys keys, int64_t* rows) {
  for (const int64_t entry : each_thread(keys.count)) {
    const int64_t row = keys.row(entry);
    rows[keys.position(entry)] = entry + 1 < keys.count && keys.row(entry + 1) == row ? -1 : row;
  }
}

__global__ void clear_kernel(unsigned long long* last, int64_t row_count) {
  for (const int64_t row : each_thread(row_count)) last[row] = 0;
}

// A maximum is the same in any order. Going backwards, most positions of a crowded row see that
// they have lost and skip the atomic; a stale value only costs them that.
__global__ void claim_kernel(const int64_t* rows, int64_t count, unsigned long long* last) {
  for (const int64_t item : each_thread(count)) {
    const unsigned long long position = count - 1 - item;
    unsigned long long* claim = last + rows[position];
    if (*static_cast<volatile unsigned long long*>(claim) < position) atomicMax(claim, position);
  }
}

__global__ void drop_kernel(int64_t* rows, int64_t count, const unsigned long long* last) {
  for (const int64_t position : each_thread(count)) {
    if (static_cast<int64_t>(last[rows[position]]) != position) rows[position] = -1;
  }
}

}  // namespace

void find_keys(const IndexPlan& plan, Keys keys) {
  launch(plan.device, thread_per_item(plan.count), keys_kernel, plan, keys);
}

void find_rows(const IndexPlan& plan, int64_t* rows) {
  find_keys(plan, {reinterpret_cast<uint64_t*>(rows), plan.count, 0});
}

int64_t sort_workspace_size(const IndexPlan& plan) {
  if (plan.row_count == 1) return 0;
  return plan.count + Pass::kMostDigits * (ceil_div(plan.count, chunk_size_for(plan.count)) + 1);
}

Keys sort_keys(const IndexPlan& plan, Keys keys, uint64_t* workspace) {
  const int row_bits = std::bit_width<uint64_t>(plan.row_count - 1);
  const int64_t chunk_size = chunk_size_for(keys.count), chunks = ceil_div(keys.count, chunk_size);
  Grid per_chunk = warp_per_item(chunks);
  per_chunk.shared_bytes = kThreads / kWarpSize * Pass::kMostDigits * sizeof(uint64_t);
  uint64_t* spare = workspace;
  for (int done = 0, passes = ceil_div(row_bits, Pass::kMostBits); passes > 0; --passes) {
    const Pass pass{.count = keys.count,
                    .chunk_size = chunk_size,
                    .chunks = chunks,
                    .shift = keys.position_bits + done,
                    .bits = (row_bits - done) / passes,
                    .from = keys.data,
                    .to = spare,
                    .counts = workspace + keys.count + Pass::kMostDigits,
                    .totals = workspace + keys.count};
    launch(plan.device, per_chunk, count_kernel, pass);
    launch(plan.device, warp_per_item(pass.digits()), scan_kernel, pass);
    launch(plan.device, per_chunk, place_kernel, pass);
    std::swap(keys.data, spare);
    done += pass.bits;
  }
  return keys;
}

void find_last_rows(const IndexPlan& plan, Keys sorted, int64_t* rows) {
  launch(plan.device, thread_per_item(plan.count), segment_ends_kernel, sorted, rows);
}

void find_last_rows(const IndexPlan& plan, unsigned long long* entry_per_row, int64_t* rows) {
  find_rows(plan, rows);
  launch(plan.device, thread_per_item(plan.row_count), clear_kernel, entry_per_row, plan.row_count);
  launch(plan.device, thread_per_item(plan.count), claim_kernel, rows, plan.count, entry_per_row);
  launch(plan.device, thread_per_item(plan.count), drop_kernel, rows, plan.count, entry_per_row);
}

}  // namespace torchops::cuda
