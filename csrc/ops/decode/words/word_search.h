// From CTC scores to words: the problem as the search sees it.
//
// A text scores log P_ctc + lm_weight log P_lm + word_bonus words + the hotwords' bonuses
// - unknown_penalty unknown words. P_ctc sums over every path that spells the text.
#pragma once

#include "ops/decode/decode.h"
#include "ops/decode/ngrams/ngrams.h"
#include "ops/decode/words/language_model.h"
#include "ops/decode/words/spelling.h"
#include "ops/decode/words/trie.h"

namespace torchops {

// What is said of the words that a model lacks. It has one <unk> for them all, so running several
// together would save their costs. Hence none is likelier than its tokens and end, drawn at random.
struct ForeignWords {
  float log_prob;        // of <unk>, without context
  float token_log_prob;  // of each draw
  int32_t number;        // of <unk>
};

// What stays the same from call to call.
struct Language {
  Spelling spelling;
  KnownWords words;
  bool words_alone;                      // no other word is allowed
  std::shared_ptr<const NGrams> ngrams;  // at most one of these two
  std::shared_ptr<LanguageModel> model;
  bool scores_tokens;                   // and not words
  std::optional<ForeignWords> foreign;  // if the model knows no word outside `words`
  bool lifts_hotwords;  // an unknown one is at least as probable as the rarest known word

  bool has_model() const { return ngrams || model; }
};

struct WordDecoding {
  std::shared_ptr<const Language> language;
  Hotwords hotwords;
  double lm_weight, word_bonus, unknown_penalty;
  BeamOptions beam;
  int64_t n_best;    // the texts that the search takes care not to lose
  int64_t reported;  // the most that it gives
};

struct Word {
  std::string text;
  int32_t start, end;
  double confidence;
  bool is_spaced;  // from the word before
  int32_t choice;  // among the known words with this spelling
};

struct Transcript {
  double score, acoustic_score, lm_score;
  int32_t first_frame;  // the words that start before it are left out
  std::vector<Word> words;
};

// One sequence's search, fed in pieces. After an exception it can only be restarted.
class WordSearch {
 public:
  virtual ~WordSearch() = default;

  virtual void restart() = 0;
  virtual void push(const float* scores, int64_t frames, int64_t frame_stride) = 0;
  // The best texts if the frames ended here, best first; one at least, if only with the score -inf
  // or NaN. Of the first, it may leave out words that the last call gave already.
  virtual std::vector<Transcript> report() = 0;
  // No later frame can change the words that start before this one.
  virtual int32_t settled_frame() = 0;
};

// The search refers to `problem`. The tokens past `classes` must be silent.
TORCHOPS_CPU_KERNELS(std::unique_ptr<WordSearch> make_word_search(const WordDecoding& problem,
                                                                  int64_t classes);)

}  // namespace torchops
