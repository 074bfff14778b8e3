// CTC prefix beam search. A prefix p with last token e has two masses: that of its paths which end
// in a blank, and that of those which end in e. With y the next frame's probabilities,
//
//   blank'(p) = total(p) y[blank]
//   token'(p) = (token(p) + open(parent of p, e) gain(p)) y[e]
//
// where open(q, c), the mass of q that a new c can follow, is blank(q) if q ends in c and total(q)
// otherwise, and the gain is whatever a search adds to CTC's own score. A prefix q + c outside the
// beam applies to enter with open(q, c) gain(q + c) y[c]. All masses are logs, taken relative to
// the best prefix's, so they neither underflow nor lose digits over time.
#pragma once

#include <span>

#include "core/interrupt.h"
#include "ops/decode/cpu/frame.h"
#include "ops/decode/cpu/history.h"
#include "ops/decode/cpu/shortlist.h"

namespace torchops::TORCHOPS_TARGET {

template <Vector V>
TORCHOPS_INLINE V log_add(V a, V b) {
  const V high = max(a, b);
  const V gap = max(min(a, b) - high, broadcast(-kInfinity<ScalarOf<V>>));  // not -inf - -inf
  return high + log(1 + exp_of_gap(gap));
}

// The prefix at `place` in the beam, followed by a token. With the blank it is that prefix itself.
struct Candidate {
  int32_t place, label;
};

template <class T>
struct Masses {
  explicit Masses(int64_t room) : blank(room), token(room), total(room) {}

  cpu::Buffer<T> blank, token, total;
};

// The beam and its recurrence. For each frame, a search calls read_frame and advance_masses, offers
// the extensions that it wants to `candidates_`, and calls form_next_beam and prune_history.
//
// The same recurrence with max for + finds each prefix's likeliest single path. A Path has its
// `score` and the id of its last `onset`; onset_of(label, frame) makes the next one, and
// hold(frame, log_prob) notes a frame spent on a token. A search may read one token in several
// ways, each a label of its own that makes another prefix: Path::token_of(label) is the class. A
// Note is what the search knows of a prefix, its `gain` included.
template <class S, class Path, class Note>
class PrefixBeam {
 protected:
  using T = Compute<S>;

  struct Hypothesis {
    int32_t prefix, parent;  // in the prefix tree
    int32_t token, label;    // the last one; the blank for the empty prefix
    [[no_unique_address]] Note note;
    Path to_blank, to_token;

    const Path& best_path() const { return to_token.score > to_blank.score ? to_token : to_blank; }
    const Path& open_path(int32_t next) const { return next == token ? to_blank : best_path(); }
  };

  PrefixBeam(int64_t classes, int32_t blank, BeamOptions options)
      : classes_(classes),
        blank_(blank),
        threshold_(options.threshold),
        room_(round_up(options.width + 1, kLanes<T>)),  // a search may append one candidate
        frames_per_check_(ceil_div(kWorkPerCheck, options.frame_cost(classes))),
        candidates_(options.width),
        first_ending_in_(classes, kNone) {}

  void start(const Note& note) {
    prefixes_.reset();
    onsets_.reset();
    prefixes_[kRoot].place = 0;
    beam_[0] = {kRoot, kRoot, blank_, blank_, note, {0, kRoot}, {-kInfinity<double>, kRoot}};
    masses_.blank[0] = masses_.total[0] = 0;
    masses_.token[0] = -kInfinity<T>;
    size_ = 1;
    log_scale_ = 0;
    peaks_ = {};
    frame_ = -1;
    until_check_ = frames_per_check_;
  }

  // Returns whether any path is left.
  bool read_frame(const S* row, const S* upcoming) {
    if (--until_check_ == 0) until_check_ = frames_per_check_, check_interrupt();
    ++frame_;
    row_ = row;
    peak_ = find_peak(row, classes_, upcoming);
    peaks_.add(peak_.others);
    if (!(peak_.others >= 0)) size_ = 0;
    return size_ > 0;
  }

  T emission(int32_t token) const { return static_cast<T>(row_[token]) - peak_.top; }

  // What the masses lack.
  double log_scale() const { return log_scale_ + peaks_.log_prob(); }

  // The recurrence for the prefixes in the beam, which become the first candidates. Also chains
  // those that end in the same token.
  void advance_masses(T blank_emission) {
    blank_emission_ = blank_emission;
    for (int32_t place = 0; place < size_; ++place) {
      const Hypothesis& own = beam_[place];
      const int32_t parent = own.prefix == kRoot ? kNone : prefixes_[own.parent].place;
      links_[place] = {parent, std::exchange(first_ending_in_[own.token], place)};
      emissions_[place] = emission(own.token);
      open_[place] = parent == kNone ? -kInfinity<T> : open_mass(parent, own.token) + own.note.gain;
    }
    for (int64_t place = 0; place < size_; place += kLanes<T>) {
      const auto at = [&](const cpu::Buffer<T>& values) {
        return load_first(values.data() + place, size_ - place);
      };
      const Vec<T> blank = at(masses_.total) + blank_emission;
      const Vec<T> token = log_add(at(masses_.token), at(open_)) + at(emissions_);
      store(advanced_.blank.data() + place, blank);
      store(advanced_.token.data() + place, token);
      store(advanced_.total.data() + place, log_add(blank, token));
    }
    candidates_.reset(-kInfinity<T>);
    offer(advanced_.total.data(), 0, blank_);
    candidates_.trim();
  }

  void offer(const T* masses, T shift, int32_t token) {
    candidates_.offer(masses, size_, shift, [=](int32_t place) { return Candidate{place, token}; });
  }

  // open(q, token) for each q in the beam. An extension that is in the beam has had its share.
  const T* open_masses(int32_t label) {
    const int32_t first = first_ending_in_[Path::token_of(label)];
    if (first == kNone) return masses_.total.data();
    std::copy_n(masses_.total.data(), size_, open_.data());
    for (int32_t place = first; place != kNone; place = links_[place].next_alike) {
      open_[place] = masses_.blank[place];
    }
    for (int32_t place = first; place != kNone; place = links_[place].next_alike) {
      const int32_t parent = links_[place].parent;
      if (parent != kNone && beam_[place].label == label) open_[parent] = -kInfinity<T>;
    }
    return open_.data();
  }

  void apply_threshold() {
    if (threshold_ > std::numeric_limits<T>::max() || candidates_.size() == 0) return;
    const T best = candidates_.best(), floor = best - static_cast<T>(threshold_);
    candidates_.raise_floor(floor < best ? floor : std::nextafter(best, -kInfinity<T>));
  }

  // The candidates become the beam. note_after(place, label) describes an extension.
  template <class NoteAfter>
  void form_next_beam(NoteAfter note_after) {
    for (int32_t place = 0; place < size_; ++place) {
      prefixes_[beam_[place].prefix].place = first_ending_in_[beam_[place].token] = kNone;
    }
    size_ = candidates_.size();
    if (size_ == 0) return;
    const T best = candidates_.best();
    log_scale_ += best;
    const T log_sum = Path::kNeedsProbabilities ? std::log1p(peak_.others) : 0;
    for (int32_t k = 0; k < size_; ++k) {
      const auto [place, label] = candidates_.item(k);
      const T total = masses_.total[k] = candidates_.score(k) - best;
      Hypothesis& next = next_beam_[k];
      if (label == blank_) {
        masses_.blank[k] = advanced_.blank[place] - best;
        masses_.token[k] = advanced_.token[place] - best;
        continue_into(next, place);
      } else {
        masses_.blank[k] = -kInfinity<T>;
        masses_.token[k] = total;
        extend_into(next, place, label);
        next.note = note_after(place, label);
      }
      next.to_token.score += emission(next.token);
      next.to_token.hold(frame_, emission(next.token) - log_sum);
      prefixes_[next.prefix].place = k;
    }
    std::swap(beam_, next_beam_);
  }

  // Adds the paths at `other`, with `gain`, to those at `place`, which must have the same future.
  void pool(int32_t place, int32_t other, T gain) {
    const auto add = [&](const cpu::Buffer<T>& masses) {
      const auto [low, high] = std::minmax({masses[place], masses[other] + gain});
      masses[place] =
          low == -kInfinity<T> ? high : high + std::log1p(std::exp(std::max(low - high, T(-80))));
    };
    add(masses_.blank), add(masses_.token), add(masses_.total);
    for (Path Hypothesis::* path : {&Hypothesis::to_blank, &Hypothesis::to_token}) {
      if ((beam_[other].*path).score > (beam_[place].*path).score) {
        beam_[place].*path = beam_[other].*path;
      }
    }
  }

  // The last hypothesis takes the place.
  void remove(int32_t place) {
    prefixes_[beam_[place].prefix].place = kNone;
    if (place == --size_) return;
    beam_[place] = beam_[size_];
    masses_.blank[place] = masses_.blank[size_];
    masses_.token[place] = masses_.token[size_];
    masses_.total[place] = masses_.total[size_];
    prefixes_[beam_[place].prefix].place = place;
  }

  // Keeps what the beam and `onsets_in_use` lead back to.
  template <class... Ids>
  void prune_history(Ids&... onsets_in_use) {
    const std::span beam(beam_.data(), size_);
    if (prefixes_.needs_pruning()) {
      prefixes_.prune([&](auto visit) {
        for (Hypothesis& own : beam) visit(own.prefix), visit(own.parent);
      });
    }
    if (onsets_.needs_pruning()) {
      onsets_.prune([&](auto visit) {
        for (Hypothesis& own : beam) visit(own.to_blank.onset), visit(own.to_token.onset);
        (visit(onsets_in_use), ...);
      });
    }
  }

  static constexpr int64_t kWorkPerCheck = 1 << 17;

  const int64_t classes_;
  const int32_t blank_;
  const double threshold_;
  const int64_t room_, frames_per_check_;

  // The beam, in no order.
  int32_t size_ = 0;
  cpu::Buffer<Hypothesis> beam_{room_};
  Masses<T> masses_{room_};
  PrefixTree prefixes_;
  Tree<typename Path::Onset> onsets_;

  // The frame at hand.
  int32_t frame_ = 0;
  const S* row_ = nullptr;
  Peak<T> peak_{};
  Masses<T> advanced_{room_};
  Shortlist<T, Candidate> candidates_;

 private:
  T open_mass(int32_t place, int32_t token) const {
    return (beam_[place].token == token ? masses_.blank : masses_.total)[place];
  }

  void continue_into(Hypothesis& next, int32_t place) {
    next = beam_[place];
    next.to_blank = beam_[place].best_path();
    next.to_blank.score += blank_emission_;
    if (const int32_t parent = links_[place].parent; parent != kNone) {
      const Path& open = beam_[parent].open_path(next.token);
      if (open.score > next.to_token.score) next.to_token = with_onset(open, next.label);
    }
  }

  void extend_into(Hypothesis& next, int32_t place, int32_t label) {
    next.parent = beam_[place].prefix;
    next.prefix = prefixes_.child(next.parent, label);
    next.token = Path::token_of(next.label = label);
    next.to_token = with_onset(beam_[place].open_path(next.token), label);
    next.to_blank = {-kInfinity<double>, next.to_token.onset};
  }

  Path with_onset(const Path& path, int32_t label) {
    return {path.score, onsets_.add(path.onset_of(label, frame_))};
  }

  struct Links {
    int32_t parent;      // the place of the prefix without its last token
    int32_t next_alike;  // that of another prefix with the same last token
  };

  double log_scale_ = 0;  // what the masses lack, apart from the peaks' probabilities
  PeakPath peaks_;
  int64_t until_check_ = 0;
  T blank_emission_ = 0;
  cpu::Buffer<Hypothesis> next_beam_{room_};
  cpu::Buffer<T> emissions_{room_}, open_{room_};
  cpu::Buffer<Links> links_{room_};
  std::vector<int32_t> first_ending_in_;  // a place for each class
};

}  // namespace torchops::TORCHOPS_TARGET
