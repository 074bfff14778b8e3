// The prefix beam search for the likeliest token sequences, by CTC's score alone.
#include <numeric>

#include "ops/decode/cpu/prefix_beam.h"
#include "ops/decode/searches.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

struct OnsetPath {
  // The frame at which a path starts a token; its parent is that of the token before.
  struct Onset {
    int32_t parent = kRoot, frame = 0;
  };
  static constexpr bool kNeedsProbabilities = false;

  static int32_t token_of(int32_t label) { return label; }
  Onset onset_of(int32_t, int32_t frame) const { return {onset, frame}; }
  void hold(int32_t, float) {}

  double score;
  int32_t onset;
};

struct NoNote {
  static constexpr float gain = -0.0f;  // which adds nothing, even to -0
};

// One thread's search. Its buffers serve one sequence after another.
template <class S>
class TokenSearch : PrefixBeam<S, OnsetPath, NoNote> {
  using Beam = PrefixBeam<S, OnsetPath, NoNote>;
  using Beam::beam_, Beam::blank_, Beam::candidates_, Beam::masses_, Beam::peak_;
  using typename Beam::Hypothesis, typename Beam::T;

 public:
  TokenSearch(const Decoding<S>& problem, BeamOptions options)
      : Beam(problem.classes, problem.blank, options),
        problem_(problem),
        likely_classes_(options.width + 2) {}

  void run(int64_t b, int64_t length) {
    Beam::start({});
    for (int64_t t = 0; t < length; ++t) {
      const S* upcoming = problem_.scores.row(std::min(t + 1, length - 1), b);
      if (!Beam::read_frame(problem_.scores.row(t, b), upcoming)) continue;
      Beam::advance_masses(Beam::emission(blank_));
      choose_extensions();
      Beam::form_next_beam([](int32_t, int32_t) { return NoNote{}; });
      Beam::prune_history();
    }
    write_results(b, Beam::size_, Beam::log_scale());
  }

 private:
  // The beam's own prefixes and their extensions by the frame's best class set a high floor. As no
  // mass is above 0, only classes whose emission clears that floor can matter. Nor can any but the
  // best width + 2: leaving out the blank and a repeat, the best prefix fills a beam with those.
  void choose_extensions() {
    if (peak_.best != blank_) {
      offer_extensions(peak_.best);
      candidates_.trim();
    }
    Beam::apply_threshold();

    likely_classes_.reset(candidates_.floor());
    likely_classes_.offer(Beam::row_, problem_.classes, -peak_.top, [](int32_t c) { return c; });
    likely_classes_.trim();
    for (int64_t k = 0; k < likely_classes_.size(); ++k) {
      const int32_t token = likely_classes_.item(k);
      if (token != blank_ && token != peak_.best) offer_extensions(token);
    }
    candidates_.trim();
    Beam::apply_threshold();
  }

  void offer_extensions(int32_t token) {
    Beam::offer(Beam::open_masses(token), Beam::emission(token), token);
  }

  void write_results(int64_t b, int64_t found, double log_scale) {
    std::vector<int32_t> ranking(found);
    std::iota(ranking.begin(), ranking.end(), 0);
    const int64_t wanted = std::min(found, problem_.n_best), first_row = b * problem_.n_best;
    std::partial_sort(ranking.begin(), ranking.begin() + wanted, ranking.end(), [&](int i, int j) {
      return std::pair(masses_.total[i], j) > std::pair(masses_.total[j], i);
    });
    for (int64_t rank = 0; rank < wanted; ++rank) {
      const int32_t place = ranking[rank];
      // Rounding can lift a nearly certain sequence's probability above 1.
      write_row(first_row + rank, beam_[place], std::min(log_scale + masses_.total[place], 0.0));
    }
    for (int64_t rank = wanted; rank < problem_.n_best; ++rank) {
      finish_row(problem_, first_row + rank, 0, log_scale - kInfinity<double>);
    }
  }

  void write_row(int64_t row, const Hypothesis& own, double log_prob) {
    int64_t* tokens = problem_.tokens + row * problem_.frames;
    int64_t* frames = problem_.onsets + row * problem_.frames;
    int64_t count = 0;
    for (int32_t prefix = own.prefix, onset = own.best_path().onset; prefix != kRoot; ++count) {
      tokens[count] = Beam::prefixes_[prefix].label;
      frames[count] = Beam::onsets_[onset].frame;
      prefix = Beam::prefixes_[prefix].parent;
      onset = Beam::onsets_[onset].parent;
    }
    std::reverse(tokens, tokens + count);
    std::reverse(frames, frames + count);
    finish_row(problem_, row, count, log_prob);
  }

  const Decoding<S>& problem_;
  Shortlist<T, int32_t> likely_classes_;
};

}  // namespace

template <class S>
void beam_search(const Decoding<S>& problem, const int64_t* lengths, BeamOptions options) {
  const std::span all(lengths, problem.batch);
  share_searches(all, options.frame_cost(problem.classes), [&](cpu::TaskQueue& queue) {
    TokenSearch<S> search(problem, options);
    for (int64_t b; queue.pop(b);) search.run(b, lengths[b]);
  });
}

#define TORCHOPS_INSTANTIATE(S) \
  template void beam_search(const Decoding<S>&, const int64_t*, BeamOptions);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
