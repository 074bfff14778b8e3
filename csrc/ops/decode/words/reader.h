// What a prefix's text is worth, token by token.
//
// Its `worth` is what it has earned, plus a guess at what its unfinished word and phrase will earn.
// Without the guess, pruning would favour prefixes that put off paying for a word, and drop a
// hotword before its bonus is due. The guess is gone from a final score.
#pragma once

#include <algorithm>

#include "ops/decode/words/word_search.h"

namespace torchops {

struct Reading {
  static constexpr uint64_t kNoWord = 0x243f6a8885a308d3;

  uint64_t text = 0, last_word = 0;  // hashes of the finished words, and of the last of them
  uint64_t word = kNoWord;           // of the unfinished one
  double earned = 0, lm_score = 0;
  int32_t state = 0;  // the language model's. A model of words has yet to see the unfinished one
  int32_t known = Trie::kTop, hot = Trie::kTop;
  float outlook = 0;    // a guess at the unfinished word's log-probability, which never rises
  uint32_t bytes = 0;   // of an unfinished letter
  uint16_t tokens = 0;  // of the unfinished word
  Edge edge = kSpace;

  bool in_word() const { return known != Trie::kTop; }
};

class Reader {
 public:
  explicit Reader(const WordDecoding& problem)
      : language_(*problem.language),
        spelling_(language_.spelling),
        words_(language_.words),
        hotwords_(problem.hotwords),
        has_scripts_(!spelling_.scripts.empty()),
        has_hotwords_(!hotwords_.empty()),
        lm_weight_(language_.has_model() ? problem.lm_weight : 0),
        outlook_weight_(language_.scores_tokens ? 0 : lm_weight_),
        word_bonus_(language_.has_model() ? problem.word_bonus : 0),
        unknown_penalty_(problem.unknown_penalty) {}

  Reading start(int32_t state) const { return {.state = state, .hot = hotwords_.between_words()}; }

  [[gnu::always_inline]] double guess(const Reading& own) const {
    const bool lost = own.known == Trie::kOff && own.hot == Trie::kTop;
    return outlook_weight_ * own.outlook + hotwords_[own.hot].outlook -
           (lost ? unknown_penalty_ : 0);
  }
  double worth(const Reading& own) const { return own.earned + guess(own); }

  // The most that more letters can add to the worth, through a hotword.
  double room_for_hotword(const Reading& own) const {
    return own.hot == Trie::kTop ? 0 : hotwords_.hope() - hotwords_[own.hot].outlook;
  }
  // And in any way.
  double room_for_letters(const Reading& own) const {
    return room_for_hotword(own) + (own.in_word() ? 0 : std::max(word_bonus_, 0.0));
  }
  // The most that a word's first token adds otherwise, wherever it stands.
  double room_for_opening(const Token& token) const {
    const Reading own = with_token({}, token);
    return own.known == Trie::kOff && !hotwords_.empty() ? own.earned : worth(own);
  }
  // And what any token may add by hotwords that start or end within it.
  double room_within(const Token& token) const {
    if (hotwords_.empty()) return 0;
    double room = 0;
    bool is_hot = true;
    uint32_t bytes = 0;
    for (const uint8_t byte : token.text) {
      is_hot &= hotwords_.has_byte(byte);
      if (!is_whole_letter(bytes = bytes << 8 | byte)) continue;
      const bool is_a_tail = bytes == byte && continues_letter(byte);  // of who knows what letter
      const bool stands_alone = is_a_tail || spelling_.edge_of(bytes) != kLetter;
      if (byte == ' ' || (is_hot && has_scripts_ && stands_alone)) room += hotwords_.hope();
      bytes = 0, is_hot = true;
    }
    return room;
  }

  // Whether `token` may follow, going on with the word or else starting another.
  [[gnu::always_inline]] bool allows(const Reading& own, const Token& token, bool parts) const {
    const uint8_t joint = spelling_.joints[own.edge][token.front];
    if (parts || !(joint & kJoinsKnown)) return joint & (parts ? kParts : kJoins);
    int32_t node = own.known;
    for (size_t k = 0; k < token.text.size() && node != Trie::kOff; ++k) {
      node = words_.child(node, token.text[k]);
    }
    return node != Trie::kOff;
  }

  [[gnu::always_inline]] Reading with_token(Reading own, const Token& token) const {
    if (token.text.empty()) return own;
    if (!own.in_word()) own.earned += word_bonus_;
    const bool was_known = own.known != Trie::kOff;
    own.tokens += own.tokens < UINT16_MAX;
    own.edge = kLetter;
    for (const uint8_t byte : token.text) {
      own.word = mix(own.word, byte + 1);
      if (own.known != Trie::kOff) own.known = words_.child(own.known, byte);
    }
    if (has_scripts_) {
      const Progress after = read_by_script({own.earned, own.hot, own.bytes, own.edge}, token);
      own.earned = after.earned, own.hot = after.hot, own.bytes = after.bytes,
      own.edge = after.edge;
    } else if (has_hotwords_) {
      for (const uint8_t byte : token.text) show_hotwords(own, byte);
    }
    if (token.ends_word) own.edge = kClosed;
    own.outlook =
        own.known != Trie::kOff ? words_[own.known].outlook : outlook_off_trie(own, was_known);
    if (own.known == Trie::kOff && language_.words_alone) own.earned = -kInfinity<double>;
    return own;
  }

  // What a model of tokens says of the last one.
  [[gnu::always_inline]] Reading with_answer(Reading own, Answer answer) const {
    own.earned += weighted(answer.log_prob);
    own.lm_score += answer.log_prob;
    own.state = answer.state;
    return own;
  }

  bool is_known(const Reading& own) const {
    return own.known != Trie::kOff && words_[own.known].is_word;
  }
  bool can_end(const Reading& own) const {
    return !language_.words_alone || !own.in_word() || is_known(own);
  }
  // The words that the unfinished one may be.
  int32_t choices(const Reading& own) const {
    return words_.most_alike() > 1 && is_known(own) ? words_.numbers(own.known).size() : 1;
  }

  // The most that a model of words is expected to say of the unfinished one.
  Answer best_answer(const Reading& own) const {
    const bool is_foreign = language_.foreign && !is_known(own);
    return {is_foreign ? std::min(language_.foreign->log_prob + kContextHelp, 0.0f) : 0, 0};
  }

  // Ends the unfinished word, if there is one, of which the model says `answer`.
  [[gnu::always_inline]] Reading with_word_end(Reading own, Answer answer, int32_t choice) const {
    if (!own.in_word()) return own;
    if (has_hotwords_) show_hotwords(own, ' ');
    if (!is_known(own)) {
      const bool is_hot = own.hot != hotwords_.between_words();
      if (!is_hot) own.earned -= unknown_penalty_;
      if (!is_hot && language_.foreign) answer.log_prob = std::min(answer.log_prob, by_chance(own));
      if (is_hot && language_.lifts_hotwords) {
        answer.log_prob = std::max(answer.log_prob, words_.rarest());
      }
      if (language_.words_alone) own.earned = -kInfinity<double>;
    }
    return {.text = mix(mix(own.text, 1 + choice), own.word),
            .last_word = own.word + choice,
            .earned = own.earned + weighted(answer.log_prob),
            .lm_score = own.lm_score + answer.log_prob,
            .state = answer.state,
            .hot = own.hot};
  }

  double weighted(float log_prob) const { return lm_weight_ > 0 ? lm_weight_ * log_prob : 0; }

 private:
  // In nats. A word that the model may yet know pays for leaving the trie, then by the token,
  // about as text does by the letter; but no word costs without end.
  static constexpr float kLeavingCost = 5, kTokenCost = 2, kDearestWord = 30;
  static constexpr float kContextHelp = 7;  // how much likelier a context may make an unknown word

  // The part of a Reading that goes out of line, so that the rest can stay in registers.
  struct Progress {
    double earned;
    int32_t hot;
    uint32_t bytes;
    Edge edge;
  };

  // Several spaces count as one.
  [[gnu::always_inline]] void show_hotwords(auto& own, uint8_t byte) const {
    if (byte != ' ') {
      own.hot = hotwords_.next(own.hot, byte);
    } else if (hotwords_[own.hot].byte != ' ') {
      own.hot = hotwords_.next(own.hot, ' ');
      own.earned += hotwords_.bonus(own.hot);
    }
  }

  // Hotwords see each letter of a script without spaces as a word. So they match however the search
  // groups those letters.
  [[gnu::noinline]] Progress read_by_script(Progress own, const Token& token) const {
    for (const uint8_t byte : token.text) read_byte(own, byte);
    return own;
  }
  void read_byte(Progress& own, uint8_t byte) const {
    own.bytes = continues_letter(byte) ? own.bytes << 8 | byte : byte;
    own.edge = is_whole_letter(own.bytes) ? spelling_.edge_of(own.bytes) : kInside;
    if (own.edge == kInside) return;
    if (own.edge != kLetter) show_hotwords(own, ' ');
    for (int shift = 24; shift >= 0; shift -= 8) {
      if (own.bytes >> shift) show_hotwords(own, own.bytes >> shift);
    }
    if (own.edge != kLetter) show_hotwords(own, ' ');
    own.bytes = 0;
  }

  float by_chance(const Reading& own) const {
    return language_.foreign->token_log_prob * (own.tokens + 1);
  }

  [[gnu::always_inline]] float outlook_off_trie(const Reading& own, bool just_left) const {
    const bool has_trie = words_.size() > 1;
    const float cost = just_left && has_trie ? kLeavingCost : kTokenCost;
    float guess = language_.foreign ? std::min(language_.foreign->log_prob, by_chance(own))
                                    : std::max(own.outlook - cost, -kDearestWord);
    const bool is_hot = own.hot != Trie::kTop && own.hot != hotwords_.between_words();
    if (is_hot && has_trie) guess = std::max(guess, words_.rarest());
    return std::min(own.outlook, guess);
  }

  const Language& language_;
  const Spelling& spelling_;
  const KnownWords& words_;
  const Hotwords& hotwords_;
  const bool has_scripts_, has_hotwords_;
  const double lm_weight_, outlook_weight_, word_bonus_, unknown_penalty_;
};

}  // namespace torchops
