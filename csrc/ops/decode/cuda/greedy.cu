// Greedy CTC decoding: pick each frame's best class, then collapse the path in place.
#include "cuda/discrete.cuh"
#include "cuda/reduce.cuh"
#include "ops/decode/cuda/kernels.h"

namespace torchops::cuda {
namespace {

constexpr int kWarps = kThreads / kWarpSize;

// A warp per frame. Leaves the path in `tokens`.
template <class S>
__global__ void pick_classes(const Decoding<S> problem, const DiscreteArray lengths,
                             Compute<S>* frame_log_probs) {
  using T = Compute<S>;
  for (const int64_t index : each_warp(problem.batch * problem.frames)) {
    const int64_t b = index / problem.frames, t = index % problem.frames;
    if (t >= read_length(lengths, b, problem.frames)) continue;
    const S* row = problem.scores.row(t, b);
    T top = std::numeric_limits<T>::lowest();
    // Summed apart, since a peak's 1 would round away the rest of a confident frame.
    T lower = 0, peaks = 0;
    for (const int64_t c : across_warp(problem.classes)) top = fmax(top, static_cast<T>(row[c]));
    top = warp_max(top);
    int best = static_cast<int>(problem.classes);
    for (const int64_t c : across_warp(problem.classes)) {
      const T score = row[c], gap = score - top;
      lower += gap == 0 ? T{} : exp(gap);
      peaks += gap == 0;
      if (score == top && c < best) best = static_cast<int>(c);
    }
    const T others = warp_sum(lower) + (warp_sum(peaks) - 1);
    best = warp_reduce(best, [](int x, int y) { return x < y ? x : y; });
    if (lane() > 0) continue;
    problem.tokens[index] = best;
    frame_log_probs[index] = others == -1 ? -kInfinity<T> : -log1p(others);
  }
}

struct Partials {
  double sums[kWarpSize];
  int onset_counts[kWarps];
};

// A block per sequence, a frame per thread. A token moves only towards the front, so it never lands
// on a frame of a later round. It can land on this round's last frame only if it came from there.
template <class S>
__global__ void collapse_paths(const Decoding<S> problem, const DiscreteArray lengths,
                               const Compute<S>* frame_log_probs) {
  Partials& shared = *shared_memory<Partials>();
  const int warp = threadIdx.x / kWarpSize;
  for (const int64_t b : each_block(problem.batch)) {
    const int64_t first = b * problem.frames, length = read_length(lengths, b, problem.frames);
    int64_t *tokens = problem.tokens + first, *onsets = problem.onsets + first;
    double log_prob = 0;
    for (const int64_t t : across_block(length)) log_prob += frame_log_probs[first + t];
    log_prob = block_sum(log_prob, shared.sums);

    int64_t count = 0;
    for (int64_t start = 0; start < length && log_prob > -kInfinity<double>; start += kThreads) {
      const int64_t t = start + threadIdx.x, token = t < length ? tokens[t] : problem.blank;
      const bool is_onset = token != problem.blank && (t == 0 || token != tokens[t - 1]);
      const unsigned in_warp = __ballot_sync(kWholeWarp, is_onset);
      if (lane() == 0) shared.onset_counts[warp] = __popc(in_warp);
      __syncthreads();
      int64_t place = count + __popc(in_warp & ((1u << lane()) - 1));
      for (int other = 0; other < kWarps; ++other) {
        place += other < warp ? shared.onset_counts[other] : 0;
        count += shared.onset_counts[other];
      }
      if (is_onset) tokens[place] = token, onsets[place] = t;
      __syncthreads();
    }
    for (const int64_t i : across_block(problem.frames - count)) {
      tokens[count + i] = onsets[count + i] = kNoToken;
    }
    if (threadIdx.x > 0) continue;
    problem.token_counts[b] = count;
    problem.log_probs[b] = log_prob;
  }
}

}  // namespace

template <class S>
void greedy_decode(Device device, const Decoding<S>& problem, DiscreteArray lengths,
                   Compute<S>* frame_log_probs) {
  launch(device, warp_per_item(problem.batch * problem.frames), pick_classes<S>, problem, lengths,
         frame_log_probs);
  launch(device, {problem.batch, kThreads, sizeof(Partials)}, collapse_paths<S>, problem, lengths,
         frame_log_probs);
}

#define TORCHOPS_INSTANTIATE(S) \
  template void greedy_decode(Device, const Decoding<S>&, DiscreteArray, Compute<S>*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::cuda
