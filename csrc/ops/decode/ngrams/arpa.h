// Reads the text of an ARPA file, in pieces of any size. A fault is a std::invalid_argument that
// gives its line.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ops/decode/ngrams/ngrams.h"

namespace torchops {

class ArpaReader {
 public:
  void feed(std::string_view text);
  std::shared_ptr<NGrams> finish();

  // In the order of their numbers, each with a line feed after it. One of them is "<unk>".
  const std::string& words() const { return words_; }
  int64_t line_of(int32_t word) const { return lines_.at(word); }

 private:
  enum class Part { kPreamble, kCounts, kNGrams, kDone };
  struct Numbered {
    uint64_t hash;  // 0 in a free place
    int32_t number;
  };
  // N-grams wait here while their places in the tables come into the cache.
  static constexpr int kBatch = 32;
  struct Waiting {
    int32_t words[NGrams::kHighestOrder];
    float log_prob, backoff;
  };

  void read_line(std::string_view line);
  void read_count(std::string_view line);
  void read_heading(std::string_view heading);
  void read_ngram(std::string_view first, std::string_view rest);
  void end_section();
  void add_waiting();

  Numbered& place_of(std::string_view word);
  int32_t number_of(std::string_view word);  // or kNoWord
  void add_word(std::string_view word, float log_prob, float backoff);

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const;

  Part part_ = Part::kPreamble;
  std::string unfinished_;  // the start of a line that the last piece cut
  int64_t line_ = 0, listed_ = 0;
  int order_ = 0;
  std::vector<int64_t> counts_, lines_;
  std::shared_ptr<NGrams> model_;
  std::string words_;
  Zeros<Numbered> numbers_;
  uint64_t mask_ = 0;
  Waiting waiting_[kBatch];
  int waiting_count_ = 0;
};

}  // namespace torchops
