#include "ops/decode/ngrams/arpa.h"

#include <bit>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "ops/decode/ngrams/fields.h"

namespace torchops {
namespace {

constexpr size_t kLongestLine = 1 << 20;
constexpr float kRounding = 1e-3;        // by which a log-probability may exceed 0
constexpr float kMissingUnknown = -100;  // as in KenLM
constexpr const char* kFormat = "An ARPA file is text in UTF-8, whose lines end in LF or CRLF";

uint64_t hash_of(std::string_view word) {
  if (word == "<UNK>") word = "<unk>";
  uint64_t hash = mix(0, word.size()), bytes = 0;
  for (size_t k = 0; k < word.size(); ++k) {
    bytes = bytes << 8 | static_cast<uint8_t>(word[k]);
    if (k % 8 == 7) hash = mix(mix(hash, std::exchange(bytes, 0)), 0);
  }
  return mix(mix(hash, bytes), 0) | 1;
}

std::string in_quotes(std::string_view text) {
  return std::string("'").append(text.substr(0, 60)).append("'");
}

}  // namespace

template <class... Parts>
void ArpaReader::fail(const Parts&... parts) const {
  std::ostringstream message;
  ((message << "line " << line_ << ": ") << ... << parts);
  throw std::invalid_argument(message.str());
}

void ArpaReader::feed(std::string_view text) {
  for (size_t end; part_ != Part::kDone && (end = text.find('\n')) != text.npos;) {
    read_line(unfinished_.empty() ? text.substr(0, end) : unfinished_.append(text, 0, end));
    unfinished_.clear();
    text.remove_prefix(end + 1);
  }
  if (part_ != Part::kDone) unfinished_ += text;
  if (unfinished_.size() > kLongestLine) ++line_, fail("it does not end. ", kFormat);
}

std::shared_ptr<NGrams> ArpaReader::finish() {
  if (!unfinished_.empty()) feed("\n");
  if (part_ == Part::kPreamble) fail("the file ends, and no line was \\data\\. ", kFormat);
  if (part_ != Part::kDone) fail("the file ends before \\end\\, so it was cut short");
  model_->set_markers(number_of("<s>"), number_of("</s>"));
  return model_;
}

void ArpaReader::read_line(std::string_view line) {
  if (++line_ == 1) skip(line, "\xef\xbb\xbf");
  const std::string_view first = next_field(line);
  if (first.empty()) return;
  if (part_ == Part::kPreamble) {
    if (first == "iARPA" || first == "qARPA") {
      fail(first, " is IRSTLM's own format. Convert it with compile-lm --text=yes");
    }
    if (first == "\\data\\" && next_field(line).empty()) part_ = Part::kCounts;
  } else if (first[0] == '\\') {
    read_heading(first);
  } else if (part_ == Part::kNGrams) {
    read_ngram(first, line);
  } else if (first == "ngram") {
    read_count(line);
  } else {
    fail("expected a count such as 'ngram 1=42', got ", in_quotes(first));
  }
}

void ArpaReader::read_count(std::string_view line) {
  std::string joined;
  for (std::string_view field; !(field = next_field(line)).empty();) joined += field;
  std::string_view text = joined;
  double order = 0, count = 0;
  if (!take_digits(text, order) || !skip(text, "=") || !take_digits(text, count) || !text.empty() ||
      order != counts_.size() + 1) {
    fail("expected the count of order ", counts_.size() + 1, ", got ", in_quotes(joined));
  }
  if (order > NGrams::kHighestOrder) fail("the highest order is ", NGrams::kHighestOrder);
  if (std::accumulate(counts_.begin(), counts_.end(), count) > NGrams::kMostEntries) {
    fail("a model may have ", NGrams::kMostEntries, " n-grams at most");
  }
  counts_.push_back(count);
}

// A section without entries may be left out.
void ArpaReader::read_heading(std::string_view heading) {
  if (counts_.empty() || counts_[0] == 0) fail("the header counts no words");
  if (std::exchange(part_, Part::kNGrams) == Part::kCounts) {
    model_ = std::make_shared<NGrams>(counts_);
    mask_ = std::bit_ceil<uint64_t>(counts_[0] * 3 / 2 + 2) - 1;
    numbers_ = Zeros<Numbered>(mask_ + 1);
  } else {
    end_section();
  }
  for (listed_ = 0; order_ < std::ssize(counts_);) {
    const std::string expected = std::string("\\").append(std::to_string(++order_)) + "-grams:";
    if (heading == expected) return;
    if (counts_[order_ - 1] > 0) fail("expected ", expected, ", got ", in_quotes(heading));
  }
  if (heading != "\\end\\") fail("expected \\end\\, got ", in_quotes(heading));
  part_ = Part::kDone;
}

void ArpaReader::end_section() {
  if (listed_ < counts_[order_ - 1]) {
    fail("the header counts ", counts_[order_ - 1], " ", order_, "-grams, but there were ",
         listed_);
  }
  add_waiting();
  if (order_ == 1) add_word("<unk>", kMissingUnknown, 0);
}

void ArpaReader::read_ngram(std::string_view first, std::string_view rest) {
  if (++listed_ > counts_[order_ - 1]) {
    fail("there are more ", order_, "-grams than the ", listed_ - 1, " that the header counts");
  }
  const auto log_prob = as_number(first);
  if (!log_prob || *log_prob > kRounding) {
    fail("expected a log-probability, which is a number up to 0, got ", in_quotes(first));
  }
  Waiting& own = waiting_[waiting_count_];
  std::string_view word;
  for (int k = 0; k < order_; ++k) {
    if ((word = next_field(rest)).empty()) fail("a ", order_, "-gram has only ", k, " words");
    if (order_ > 1 && (own.words[k] = number_of(word)) == NGrams::kNoWord) {
      fail(in_quotes(word), " is not among the 1-grams");
    }
  }
  const std::string_view last = next_field(rest);
  const auto backoff = last.empty() ? 0 : as_number(last);
  if (!backoff || *backoff == kInfinity<float> || !next_field(rest).empty()) {
    fail("expected only a back-off weight after the ", order_, "-gram, got ", in_quotes(last));
  }
  own.log_prob = std::min(*log_prob, 0.0f), own.backoff = *backoff;
  if (order_ == 1) return add_word(word, own.log_prob, own.backoff);
  model_->prefetch({own.words, own.words + order_});
  if (++waiting_count_ == kBatch) add_waiting();
}

void ArpaReader::add_waiting() {
  for (const Waiting& own : std::span(waiting_, std::exchange(waiting_count_, 0))) {
    model_->add({{own.words, own.words + order_}, own.log_prob, own.backoff});
  }
}

ArpaReader::Numbered& ArpaReader::place_of(std::string_view word) {
  const uint64_t hash = hash_of(word);
  uint64_t place = hash >> 32 & mask_;
  while (numbers_[place].hash != 0 && numbers_[place].hash != hash) place = (place + 1) & mask_;
  return numbers_[place];
}

int32_t ArpaReader::number_of(std::string_view word) {
  const Numbered& found = place_of(word);
  return found.hash == 0 ? NGrams::kNoWord : found.number;
}

// Unless it is there already.
void ArpaReader::add_word(std::string_view word, float log_prob, float backoff) {
  Numbered& own = place_of(word);
  if (own.hash != 0) return;
  own = {hash_of(word), model_->words()};
  model_->add({{&own.number, 1}, log_prob, backoff});
  words_.append(word == "<UNK>" ? "<unk>" : word).push_back('\n');
  lines_.push_back(line_);
}

}  // namespace torchops
