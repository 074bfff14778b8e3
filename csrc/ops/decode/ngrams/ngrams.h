// A back-off model. With h a context, and h' that without its oldest word,
//
//   log P(w | h) = log_prob(h w) if h w is listed, or else backoff(h) + log P(w | h').
//
// The n-grams form a tree that reads backwards: one is its oldest word, and a link to the n-gram of
// the others. Each order has an open hash table. So a state is just the place of the longest
// context that can matter, and its links lead through its words and back-off weights. Keys are
// compared whole, so no two n-grams are ever confused.
#pragma once

#include <deque>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ops/decode/ngrams/zeros.h"
#include "ops/decode/words/language_model.h"

namespace torchops {

class NGrams {
 public:
  static constexpr int kHighestOrder = 32;
  static constexpr int64_t kMostEntries = 1'500'000'000;  // whose places are still an int32_t
  static constexpr int32_t kNoWord = -1;
  static constexpr float kNever = -98;  // toolkits write -99 for the log of 0

  // Words are numbers, oldest first. Logs are to base 10, as in the file.
  struct Entry {
    std::span<const int32_t> words;
    float log_prob, backoff;
  };

  // With room for that many n-grams of each order from 1 on, and for one more word.
  explicit NGrams(std::span<const int64_t> counts);

  // Orders must come from low to high. Of two equal n-grams the first stands.
  void add(const Entry& entry);
  void prefetch(std::span<const int32_t> words) const;  // what `add` will touch
  void set_markers(int32_t start, int32_t end);         // once all is added

  // These answer in natural logs, to any number of threads.
  int32_t start() const { return start_; }
  Answer score(int32_t state, int32_t word) const;
  // An end that the model rules out would rule out the whole text. So it is as the rarest word.
  float end(int32_t state) const;

  bool is_state(int32_t state) const {
    return 0 <= state && state < places_ + std::ssize(spilled_);
  }
  int32_t words() const { return words_; }

 private:
  static constexpr int32_t kEmpty = 0;  // the place of the context without words

  struct Key {
    int32_t newer, oldest;  // a place, and a word

    bool operator==(const Key&) const = default;
  };
  struct Longest {
    Key key;
    float log_prob;
  };
  // The log-probability is NaN in one that the file leaves out, but that a longer one needs. The
  // weight is -0 if it is 0 and no n-gram continues this one: such a context cannot matter.
  struct Context {
    Key key;
    float log_prob, backoff;
  };
  struct Table {
    int64_t first = 0, size = 0, used = 0;

    int64_t home(uint64_t hash) const { return first + ((hash >> 32) * size >> 32); }
  };

  // The place of `key`, or of the free one where it belongs.
  template <class Slot>
  static int64_t probe(const Zeros<Slot>& slots, const Table& table, uint64_t hash, Key key);

  const Context& at(int32_t place) const {
    return place < places_ ? contexts_[place] : spilled_[place - places_];
  }
  Context& at(int32_t place) { return const_cast<Context&>(std::as_const(*this).at(place)); }

  int32_t find(int order, uint64_t hash, Key key) const;  // or kEmpty
  int32_t insert(int order, uint64_t hash, Key key);
  int32_t find_or_insert(std::span<const int32_t> words);
  void mark_as_continued(std::span<const int32_t> words);

  const int order_;
  std::vector<Table> tables_;  // by order
  int64_t places_ = 0;
  Zeros<Context> contexts_;  // the empty one, the words in turn, then the middle orders' tables
  Zeros<Longest> longest_;
  // The header does not count what a pruned file leaves out, so a table may overflow.
  std::deque<Context> spilled_;
  std::unordered_map<uint64_t, int32_t> spilled_places_;
  int32_t words_ = 0, start_ = kEmpty, end_ = kNoWord;
  float rarest_ = 0;
};

}  // namespace torchops
