// monotonic_align's checks and allocations, over either device's Backend::align.
#pragma once

#include <tuple>

#include "core/discrete.h"
#include "ops/monotonic_align/monotonic_align.h"

namespace torchops {

template <class Backend>
std::tuple<Tensor, Tensor> monotonic_align_front_end(const Tensor& scores,
                                                     const OptionalTensor& token_lengths,
                                                     const OptionalTensor& frame_lengths,
                                                     int64_t min_frames,
                                                     std::optional<int64_t> max_frames) {
  constexpr Checks check{"monotonic_align"};
  check_rank(check, "scores", scores, 3, "(B, N, T)");
  const int64_t batch = scores.size(0), tokens = scores.size(1), frames = scores.size(2);
  check((tokens | frames) >> 31 == 0, "scores must have fewer than 2^31 tokens and frames, got ",
        ShowSizes{scores.sizes()});
  check(min_frames >= 0, "min_frames must not be negative, got ", min_frames);
  const int64_t longest = max_frames.value_or(std::numeric_limits<int64_t>::max());
  check(longest >= min_frames, "max_frames must be at least min_frames, ", min_frames, ", got ",
        longest);
  check_lengths_shape(check, "token_lengths", token_lengths, batch, tokens);
  check_lengths_shape(check, "frame_lengths", frame_lengths, batch, frames);

  const ScalarType dtype = scores.scalar_type();
  const Tensor durations = empty(check, {batch, tokens}, ScalarType::Long, device_of(scores));
  const Tensor score = empty(check, {batch}, compute_dtype(dtype), device_of(scores));
  dispatch_float(check, "scores", dtype, [&]<class S>() {
    MonotonicAlignment<S> problem{};
    problem.batch = batch;
    problem.tokens = tokens;
    problem.frames = frames;
    problem.shortest = std::min(min_frames, frames + 1);
    problem.longest = std::min(longest, frames + 1);
    problem.durations = write<int64_t>(durations);
    problem.score = write<Compute<S>>(score);

    const bool by_frame = problem.has_free_runs() && scores.stride(1) == 1;
    const Tensor dense = by_frame ? scores : with_contiguous_rows(check, scores);
    problem.scores = read<S>(dense);
    problem.batch_stride = dense.stride(0);
    problem.token_stride = dense.stride(1);
    problem.frame_stride = by_frame ? dense.stride(2) : 1;
    Backend::align(check, dense, token_lengths, frame_lengths, problem);
  });
  return {durations, score};
}

}  // namespace torchops
