// The likeliest path of a prefix, with what its words' times and confidences need.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/decode/cpu/history.h"
#include "ops/decode/words/word_search.h"

namespace torchops::TORCHOPS_TARGET {

// A label is a token and the way in which it follows the text. Way 0 goes on with the word. Way
// 1 + k ends it, as the k-th known word of its spelling, and starts another.
inline constexpr int kTokenBits = 22, kMostWays = 1 << (31 - kTokenBits);
constexpr int32_t label_of(int32_t token, int32_t way) { return way << kTokenBits | token; }
constexpr int32_t way_of(int32_t label) { return label >> kTokenBits; }

struct WordPath {
  // The frames that a path spends on one token.
  struct Run {
    int32_t end = 0;
    float log_prob = 0;
  };
  struct Onset {
    int32_t parent = kRoot, frame = 0, label = kNone;
    Run before;  // the parent's, which paths that share the parent need not share
  };
  static constexpr bool kNeedsProbabilities = true;

  static int32_t token_of(int32_t label) { return label & ((1 << kTokenBits) - 1); }
  Onset onset_of(int32_t label, int32_t frame) const { return {onset, frame, label, last}; }
  void hold(int32_t frame, float log_prob) { last = {frame + 1, last.log_prob + log_prob}; }

  double score;
  int32_t onset;
  Run last{};
};

// The onset at which the word that holds `onset` was parted from the one before.
inline int32_t start_of_word(int32_t onset, const Tree<WordPath::Onset>& onsets) {
  while (onset != kRoot && way_of(onsets[onset].label) == 0) onset = onsets[onset].parent;
  return onset;
}

// The words of a path, from the one that starts at its onset `since`. A word's confidence is the
// geometric mean of its tokens' probabilities, over the frames spent on them.
inline std::vector<Word> read_words(const WordPath& path, int32_t since, int32_t last_choice,
                                    const Tree<WordPath::Onset>& onsets,
                                    const std::vector<Token>& tokens) {
  std::vector<std::pair<const WordPath::Onset*, WordPath::Run>> runs;
  WordPath::Run run = path.last;
  int32_t id = path.onset;
  for (; id != kRoot && id >= since; id = onsets[id].parent) {
    runs.emplace_back(&onsets[id], std::exchange(run, onsets[id].before));
  }
  std::reverse(runs.begin(), runs.end());

  std::vector<Word> words;
  double log_prob = 0, frames = 0;
  bool in_word = false, has_space = false;
  if (id != kRoot) has_space = tokens[WordPath::token_of(onsets[id].label)].ends_word;
  for (const auto& [onset, own] : runs) {
    const Token& token = tokens[WordPath::token_of(onset->label)];
    if (const int32_t way = way_of(onset->label); way > 0 && std::exchange(in_word, false)) {
      words.back().choice = way - 1;
    }
    has_space |= token.front == kSpace;
    if (token.text.empty()) continue;
    if (!std::exchange(in_word, true)) {
      words.push_back({"", onset->frame, 0, 0, has_space, 0});
      log_prob = frames = 0;
    }
    has_space = token.ends_word;
    Word& word = words.back();
    word.text += token.text;
    word.end = own.end;
    log_prob += own.log_prob;
    frames += own.end - onset->frame;
    word.confidence = std::exp(log_prob / frames);
  }
  if (in_word) words.back().choice = last_choice;
  return words;
}

}  // namespace torchops::TORCHOPS_TARGET
