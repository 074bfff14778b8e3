// Greedy CTC decoding: pick each frame's best class, then collapse the path in place.
#include <numeric>

#include "cpu/memory.h"
#include "cpu/uneven_tasks.h"
#include "ops/decode/cpu/frame.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// Work is counted in scores read.
constexpr int64_t kFrameCost = 48, kWorkPerThread = 1 << 15;
// A task is a tile of frames and sequences, so that either layout is read in long runs.
constexpr int64_t kTileRows = 256, kTileSequences = 16, kFewestTileFrames = 4;

template <class S>
void pick_classes(const Decoding<S>& problem, const int64_t* lengths, int64_t threads,
                  Compute<S>* others) {
  const FrameArray<const S> scores = problem.scores;
  const int64_t classes = problem.classes, frames = problem.frames;
  const int64_t groups = ceil_div(problem.batch, kTileSequences);
  // Few sequences make a longer tile, unless their frames are so wide that a few fill a thread.
  const int64_t tile_frames =
      std::clamp(kWorkPerThread / classes, kFewestTileFrames,
                 kTileRows / std::clamp<int64_t>(problem.batch, 1, kTileSequences));
  cpu::uneven_tasks(groups * ceil_div(frames, tile_frames), threads, [&](int64_t tile) {
    const int64_t first_b = tile % groups * kTileSequences, first_t = tile / groups * tile_frames;
    for (int64_t b = first_b; b < std::min(problem.batch, first_b + kTileSequences); ++b) {
      const int64_t end = std::min(lengths[b], first_t + tile_frames);
      for (int64_t t = first_t; t < end; ++t) {
        const S* upcoming = classes > 256 ? scores.row(std::min(t + 1, end - 1), b)
                                          : scores.row(t, std::min(b + 1, problem.batch - 1));
        const auto peak = find_peak(scores.row(t, b), classes, upcoming);
        problem.tokens[b * frames + t] = peak.best;
        others[b * frames + t] = peak.others;
      }
    }
  });
}

template <class S>
void collapse_path(const Decoding<S>& problem, int64_t b, int64_t length,
                   const Compute<S>* others) {
  const int64_t first = b * problem.frames, blank = problem.blank;
  int64_t *tokens = problem.tokens + first, *onsets = problem.onsets + first;
  PeakPath path;
  int64_t count = 0, previous = blank;
  for (int64_t t = 0; t < length; ++t) {
    path.add(others[first + t]);
    const int64_t token = tokens[t];
    tokens[count] = token;
    onsets[count] = t;
    count += (token != blank) & (token != previous);
    previous = token;
  }
  const double log_prob = path.log_prob();
  finish_row(problem, b, std::isfinite(log_prob) ? count : 0, log_prob);
}

}  // namespace

template <class S>
void greedy_decode(const Decoding<S>& problem, const int64_t* lengths) {
  const int64_t frames = std::reduce(lengths, lengths + problem.batch);
  const int64_t threads = cpu::threads_for(frames * (problem.classes + kFrameCost), kWorkPerThread);
  const cpu::Buffer<Compute<S>> others(problem.batch * problem.frames);
  pick_classes(problem, lengths, threads, others.data());
  cpu::parallel_tasks(problem.batch, threads,
                      [&](int64_t b) { collapse_path(problem, b, lengths[b], others.data()); });
}

#define TORCHOPS_INSTANTIATE(S) template void greedy_decode(const Decoding<S>&, const int64_t*);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
