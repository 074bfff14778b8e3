// The prefix beam search for the best texts. A prefix's gain is the change in its text's worth.
//
// Gains cost a walk in a trie, or a question to the language model. So a gain is bounded by the
// prefix's room plus the token's, and only extensions that could clear the floor so are looked at.
#include <bit>
#include <unordered_map>

#include "core/errors.h"
#include "ops/decode/cpu/prefix_beam.h"
#include "ops/decode/cpu/word_path.h"
#include "ops/decode/words/oracle.h"
#include "ops/decode/words/reader.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

struct WordNote {
  Reading reading;
  uint64_t future;  // a hash of all that decides the gains to come
  Answer answer;    // about the unfinished word; a bound until `asked`, or if it has homophones
  bool asked;
  float gain;
  float room[2];  // for a token that goes on with the word, or starts another
};

class TextSearch final : public WordSearch, PrefixBeam<float, WordPath, WordNote> {
 public:
  TextSearch(const WordDecoding& problem, int64_t classes)
      : PrefixBeam(classes, problem.language->spelling.blank, problem.beam),
        problem_(problem),
        language_(*problem.language),
        tokens_(language_.spelling.tokens),
        reader_(problem),
        oracle_(language_) {
    Checks("CTCDecoder")(classes <= 1 << kTokenBits && language_.words.most_alike() < kMostWays,
                         "there are too many tokens, or too many words with one spelling");
    find_rooms_of_tokens();
  }

  void restart() override {
    start(note_of(reader_.start(oracle_.restart()), 0, blank_));
    reported_ = settled_ = kRoot;
    overflowed_ = false;
  }

  void push(const float* scores, int64_t frames, int64_t stride) override {
    Checks("CTCDecoder")(frame_ + frames < INT32_MAX,
                         "a sequence must have fewer than 2^31 frames");
    for (int64_t t = 0; t < frames; ++t) {
      const float* upcoming = scores + std::min(t + 1, frames - 1) * stride;
      if (!read_frame(scores + t * stride, upcoming)) continue;
      oracle_.make_room([&](auto translate) {
        for (Hypothesis& own : std::span(beam_.data(), size_)) {
          translate(own.note.reading.state), translate(own.note.answer.state);
          own.note.future = future_of(own.note.reading, own.token);
        }
      });
      advance_masses(silence());
      choose_extensions();
      if (language_.words_alone) keep_a_way_to_end();
      form_next_beam([&](int32_t place, int32_t label) {
        const Reading next = reading_after(place, label);
        return note_of(next, gain_of(place, next), WordPath::token_of(label));
      });
      recombine();
      prune_history(reported_, settled_);
    }
  }

  std::vector<Transcript> report() override {
    const std::vector<Ending> endings = best_endings();
    if (endings.empty()) {
      reported_ = kRoot;
      const double score = log_scale() - kInfinity<double>;
      return {{score, score, 0, 0, {}}};
    }
    std::vector<Transcript> found;
    for (const Ending& own : endings) {
      const int32_t shared =
          found.empty() ? onsets_.common_ancestor(own.path->onset, reported_) : kRoot;
      const int32_t since = start_of_word(shared, onsets_);
      found.push_back({own.score(), std::min(own.ctc, 0.0), own.lm_score, onsets_[since].frame,
                       read_words(*own.path, since, own.choice, onsets_, tokens_)});
    }
    reported_ = endings[0].path->onset;
    return found;
  }

  // Every path that the search may yet report descends from one of these.
  int32_t settled_frame() override {
    settled_ = onsets_.ancestor_of_all(settled_, [&](auto visit) {
      for (const Hypothesis& own : std::span(beam_.data(), size_)) {
        visit(own.to_blank.onset), visit(own.to_token.onset);
      }
    });
    return onsets_[start_of_word(settled_, onsets_)].frame;
  }

 private:
  // A way that no text allows a token has no room, and nor has one that no token takes after a
  // text.
  void find_rooms_of_tokens() {
    const auto& joints = language_.spelling.joints;
    uint8_t of_front[kEdges] = {};
    bool is_front[kEdges] = {}, is_edge[kEdges] = {true, true};
    for (const auto& script : language_.spelling.scripts)
      is_edge[script.edge] = is_edge[kInside] = true;
    for (const Token& token : tokens_) {
      is_front[token.front] |= !token.is_silent(), is_edge[kClosed] |= token.ends_word;
    }
    for (int edge = 0; edge < kEdges; ++edge) {
      for (int front = 0; front < kEdges; ++front) {
        if (!is_edge[edge] || !is_front[front]) continue;
        of_front[front] |= joints[edge][front], of_edge_[edge] |= joints[edge][front];
      }
    }
    for (int32_t c = 0; c < classes_; ++c) {
      const Token& token = tokens_[c];
      const uint8_t ways = token.is_silent() ? 0 : of_front[token.front];
      if (token.is_silent() && c != blank_) other_blanks_.push_back(c);
      has_word_pieces_ |= ways & kParts && !token.text.empty();
      const double within = reader_.room_within(token);
      token_rooms_[0][c] = ways & ~kParts ? within : -kInfinity<float>;
      token_rooms_[1][c] =
          ways & kParts ? within + reader_.room_for_opening(token) : -kInfinity<float>;
    }
  }

  // The emission of the blank, together with the tokens that spell nothing.
  float silence() const {
    float top = emission(blank_), sum = 0;
    for (const int32_t c : other_blanks_) top = std::max(top, emission(c));
    if (other_blanks_.empty() || top == -kInfinity<float>) return top;
    for (const int32_t c : other_blanks_) sum += std::exp(emission(c) - top);
    return top + std::log(sum + std::exp(emission(blank_) - top));
  }

  bool needs_model(const Reading& own) const {
    return language_.has_model() && !language_.scores_tokens && own.in_word() &&
           reader_.can_end(own);
  }

  TORCHOPS_INLINE WordNote note_of(const Reading& reading, float gain, int32_t token) const {
    const bool asks = needs_model(reading);
    const Answer answer = asks ? reader_.best_answer(reading) : Answer{0, reading.state};
    WordNote note{reading, future_of(reading, token), answer, !asks, gain, {}};
    const bool may_go_on = of_edge_[reading.edge] & ~kParts;
    note.room[0] = may_go_on ? reader_.room_for_letters(reading) : -kInfinity<float>;
    note.room[1] = room_for_next_word(note);
    return note;
  }

  uint64_t future_of(const Reading& own, int32_t token) const {
    const uint64_t states = uint64_t(own.state) << 32 | own.hot;
    const uint64_t paid = language_.foreign ? own.tokens : 0;  // if the word proves unknown
    return mix(mix(mix(own.word, states), own.last_word), paid << 32 | token);
  }

  TORCHOPS_INLINE float room_for_next_word(const WordNote& note) const {
    if (!(of_edge_[note.reading.edge] & kParts) || !reader_.can_end(note.reading))
      return -kInfinity<float>;
    const Reading ended = reader_.with_word_end(note.reading, note.answer, 0);
    const double letters = has_word_pieces_ ? reader_.room_for_hotword(ended) : 0;
    return reader_.worth(ended) - reader_.worth(note.reading) + letters;
  }

  Answer answer_for(const Hypothesis& own, int32_t choice) const {
    const Reading& reading = own.note.reading;
    if (own.note.asked) return own.note.answer;
    if (reader_.is_known(reading)) {
      return oracle_.about(reading.state, language_.words.numbers(reading.known)[choice]);
    }
    if (language_.foreign) return oracle_.about(reading.state, language_.foreign->number);
    return oracle_.about_unlisted(reading.state, reading.word, [&] {
      std::string word;
      for (int32_t id = own.prefix; id != kRoot; id = prefixes_[id].parent) {
        const Token& token = tokens_[WordPath::token_of(prefixes_[id].label)];
        word.append(token.text.rbegin(), token.text.rend());
        if (way_of(prefixes_[id].label) > 0) break;
      }
      std::reverse(word.begin(), word.end());
      return word;
    });
  }

  TORCHOPS_INLINE Reading with_word_end(int32_t place, int32_t choice) {
    WordNote& note = beam_[place].note;
    const Answer answer = note.asked ? note.answer : answer_for(beam_[place], choice);
    if (!note.asked && reader_.choices(note.reading) == 1) {
      note.answer = answer;
      note.asked = true;
      rooms_[1][place] = note.room[1] = room_for_next_word(note);
    }
    return reader_.with_word_end(note.reading, answer, choice);
  }

  TORCHOPS_INLINE Reading reading_after(int32_t place, int32_t label) {
    const Token& token = tokens_[WordPath::token_of(label)];
    const int32_t way = way_of(label);
    const Reading next =
        reader_.with_token(way ? with_word_end(place, way - 1) : beam_[place].note.reading, token);
    if (!language_.scores_tokens || token.number < 0) return next;
    return reader_.with_answer(next, oracle_.about(next.state, token.number));
  }

  TORCHOPS_INLINE float gain_of(int32_t place, const Reading& next) const {
    return reader_.worth(next) - reader_.worth(beam_[place].note.reading);
  }

  // Tries the likelier classes first, in bands, which raises the floor soonest.
  void choose_extensions() {
    float reach[2] = {-kInfinity<float>, -kInfinity<float>};
    most_choices_ = 1;
    for (int32_t place = 0; language_.words.most_alike() > 1 && place < size_; ++place) {
      most_choices_ = std::max(most_choices_, reader_.choices(beam_[place].note.reading));
    }
    for (int32_t place = 0; place < size_; ++place) {
      for (const int kind : {0, 1}) {
        rooms_[kind][place] = beam_[place].note.room[kind];
        reach[kind] = std::max(reach[kind], masses_.total[place] + rooms_[kind][place]);
      }
    }
    if (!tokens_[peak_.best].is_silent()) offer_extensions(peak_.best);
    settle_floor();

    const float highest = std::max(reach[0], reach[1]);
    float ceiling = kInfinity<float>;
    for (const float depth : {3.0f, 7.0f, kInfinity<float>}) {
      const float bottom = highest - depth;
      for (int64_t first = 0; first < classes_; first += kLanes<float>) {
        const auto at = [&](const float* values) {
          return load_first(values + first, classes_ - first);
        };
        const Vec<float> lift =
            max(at(token_rooms_[0].data()) + reach[0], at(token_rooms_[1].data()) + reach[1]);
        const Vec<float> bounds = at(row_) - peak_.top + lift;
        const auto in_band = (bounds > bottom) & (bounds <= ceiling);
        each_above_floor(in_band ? bounds : -kInfinity<float>, first, classes_, [&](int32_t token) {
          if (token != peak_.best) offer_extensions(token);
          if (2 * candidates_.size() > 3 * problem_.beam.width) candidates_.trim();
        });
      }
      ceiling = bottom;
    }
    settle_floor();
  }

  void settle_floor() {
    candidates_.trim();
    overflowed_ |= candidates_.size() == problem_.beam.width;
    if (overflowed_) apply_threshold();
  }

  // Calls visit(first + lane) for the lanes, short of `end`, whose scores clear the floor.
  template <class Visit>
  TORCHOPS_INLINE void each_above_floor(Vec<float> scores, int64_t first, int64_t end,
                                        Visit visit) {
    unsigned lanes = lane_bits(scores > candidates_.floor());
    if (end - first < kLanes<float>) lanes &= (1u << (end - first)) - 1;
    for (; lanes != 0; lanes &= lanes - 1) visit(first + std::countr_zero(lanes));
  }

  void offer_extensions(int32_t token) {
    const int32_t first_way = token_rooms_[0][token] > -kInfinity<float> ? 0 : 1;
    const int32_t last_way = token_rooms_[1][token] > -kInfinity<float> ? most_choices_ : 0;
    for (int32_t way = first_way; way <= last_way; ++way) {
      const int32_t label = label_of(token, way);
      const bool parts = way > 0;
      const float *open = open_masses(label), *rooms = rooms_[parts].data();
      const float own = emission(token), at_most = own + token_rooms_[parts][token];
      for (int64_t first = 0; first < size_; first += kLanes<float>) {
        const Vec<float> bounds = load(open + first) + load(rooms + first) + at_most;
        each_above_floor(bounds, first, size_, [&](int32_t place) {
          const Reading& before = beam_[place].note.reading;
          if (!reader_.allows(before, tokens_[token], parts)) return;
          if (way > 1 && way > reader_.choices(before)) return;
          const float gain = gain_of(place, reading_after(place, label));
          candidates_.offer(open[place] + gain + own, {place, label});
        });
      }
    }
  }

  // Under a lexicon the frames may end while every prefix is in mid-word. So one that is not stays.
  void keep_a_way_to_end() {
    for (int64_t k = 0; k < candidates_.size(); ++k) {
      const auto [place, label] = candidates_.item(k);
      const Reading& own = beam_[place].note.reading;
      if (reader_.can_end(label == blank_ ? own : reading_after(place, label))) return;
    }
    int32_t kept = kNone;
    float best = -kInfinity<float>;
    for (int32_t place = 0; place < size_; ++place) {
      if (advanced_.total[place] > best && reader_.can_end(beam_[place].note.reading)) {
        best = advanced_.total[kept = place];
      }
    }
    if (kept != kNone) candidates_.append(best, {kept, blank_});
  }

  // Prefixes that spell the same text and end in the same token pool their paths. Of different
  // texts with the same future, only the best n_best can matter: once places are scarce the rest
  // leave, or old doubts would come to fill the beam.
  void recombine() {
    const uint64_t mask = std::bit_ceil<uint64_t>(4 * size_) - 1;
    table_.assign(mask + 1, kNone);
    leaving_.clear();
    for (int32_t place = 0; place < size_; ++place) {
      const WordNote& note = beam_[place].note;
      uint64_t slot = (overflowed_ ? note.future : mix(note.future, note.reading.text)) >> 32;
      int32_t *rival = nullptr, rivals = 0;
      bool is_twin = false;
      for (; !is_twin && table_[slot &= mask] != kNone; ++slot) {
        const int32_t other = table_[slot];
        if (beam_[other].note.future != note.future) continue;
        is_twin = beam_[other].note.reading.text == note.reading.text;
        if (is_twin || !rival || masses_.total[other] < masses_.total[*rival])
          rival = &table_[slot];
        rivals += overflowed_;
      }
      if (!is_twin && rivals < problem_.n_best) {
        table_[slot] = place;
        continue;
      }
      const bool wins = masses_.total[place] > masses_.total[*rival];
      leaving_.push_back(wins ? std::exchange(*rival, place) : place);
      // Through other tokens, the two may have come to other guesses.
      const auto guess = [&](int32_t own) { return reader_.guess(beam_[own].note.reading); };
      if (is_twin) pool(*rival, leaving_.back(), guess(*rival) - guess(leaving_.back()));
    }
    std::sort(leaving_.begin(), leaving_.end(), std::greater());
    for (const int32_t place : leaving_) remove(place);
  }

  struct Ending {
    double ctc, earned, lm_score;
    const WordPath* path;
    int32_t choice;

    // Rounding can lift a nearly certain text's probability above 1.
    double score() const { return std::min(ctc, 0.0) + earned; }

    // Other paths to the same text, which in other tokens may have earned otherwise.
    void add(const Ending& other) {
      const auto sum = [](double a, double b) {
        return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
      };
      const double total = sum(ctc + earned, other.ctc + other.earned);
      const double both = sum(ctc, other.ctc);
      if (other.path->score > path->score) *this = other;
      ctc = both, earned = total - both;
    }
  };

  // Changes nothing, so a stream's reports do not change its search.
  std::vector<Ending> best_endings() const {
    std::vector<Ending> endings;
    std::unordered_map<uint64_t, size_t> of_text;
    const double scale = log_scale();
    for (int32_t place = 0; place < size_; ++place) {
      const Hypothesis& own = beam_[place];
      const Reading& reading = own.note.reading;
      if (!reader_.can_end(reading)) continue;
      const double ctc = scale + masses_.total[place] - reader_.worth(reading);
      for (int32_t choice = 0; choice < reader_.choices(reading); ++choice) {
        Reading ended = reader_.with_word_end(reading, answer_for(own, choice), choice);
        ended = reader_.with_answer(ended, {oracle_.about_end(ended.state), 0});
        const Ending ending{ctc, ended.earned, ended.lm_score, &own.best_path(), choice};
        if (!(ending.score() > -kInfinity<double>)) continue;
        const auto [entry, is_new] = of_text.try_emplace(ended.text, endings.size());
        is_new ? endings.push_back(ending) : endings[entry->second].add(ending);
      }
    }
    std::ranges::stable_sort(endings, std::greater(), &Ending::score);
    endings.resize(std::min<size_t>(endings.size(), problem_.reported));
    return endings;
  }

  const WordDecoding& problem_;
  const Language& language_;
  const std::vector<Token>& tokens_;
  const Reader reader_;
  std::vector<int32_t> other_blanks_;
  bool has_word_pieces_ = false;
  // Like a prefix's `room`, by kind; -inf under the kind that the token is not.
  cpu::Buffer<float> token_rooms_[2]{cpu::Buffer<float>(classes_), cpu::Buffer<float>(classes_)};
  uint8_t of_edge_[kEdges] = {};  // the joints that some token has with a text that ends so

  Oracle oracle_;
  int32_t settled_ = kRoot;   // an onset that all paths share
  int32_t reported_ = kRoot;  // the last onset of the last report's best path
  bool overflowed_ = false;   // until then the search is exhaustive

  // The frame at hand.
  cpu::Buffer<float> rooms_[2]{cpu::Buffer<float>(room_), cpu::Buffer<float>(room_)};
  int32_t most_choices_ = 1;
  std::vector<int32_t> table_, leaving_;  // of places
};

}  // namespace

std::unique_ptr<WordSearch> make_word_search(const WordDecoding& problem, int64_t classes) {
  return std::make_unique<TextSearch>(problem, classes);
}

}  // namespace torchops::TORCHOPS_TARGET
