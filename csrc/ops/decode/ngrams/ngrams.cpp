#include "ops/decode/ngrams/ngrams.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace torchops {
namespace {

constexpr float kLn10 = std::numbers::ln10_v<float>;
constexpr float kUnlisted = std::numeric_limits<float>::quiet_NaN(), kIdle = -0.0f;

// A table is four fifths full with what the header counts, and never over nine tenths.
constexpr int64_t places_for(int64_t count) { return count + count / 4 + 2; }
constexpr int64_t most_in(int64_t places) { return places * 9 / 10; }

bool matters(float backoff) {
  return std::bit_cast<uint32_t>(backoff) != std::bit_cast<uint32_t>(kIdle);
}

// A hash takes the words from the newest to the oldest, and no places. So all the tables that an
// n-gram touches can be fetched at once.
constexpr uint64_t with_older(uint64_t hash, int32_t word) { return mix(hash, word + 1); }

uint64_t hash_of(std::span<const int32_t> words) {
  uint64_t hash = 0;
  for (size_t k = words.size(); k-- > 0;) hash = with_older(hash, words[k]);
  return hash;
}

}  // namespace

NGrams::NGrams(std::span<const int64_t> counts) : order_(counts.size()), tables_(order_ + 1) {
  places_ = counts[0] + 2;
  for (int order = 2; order <= order_; ++order) {
    tables_[order] = {order < order_ ? places_ : 0, places_for(counts[order - 1])};
    if (order < order_) places_ += tables_[order].size;
  }
  contexts_ = Zeros<Context>(places_);
  longest_ = Zeros<Longest>(tables_[order_].size);
}

template <class Slot>
int64_t NGrams::probe(const Zeros<Slot>& slots, const Table& table, uint64_t hash, Key key) {
  int64_t place = table.home(hash);
  while (slots[place].key != key && slots[place].key.newer != kEmpty) {
    if (++place == table.first + table.size) place = table.first;
  }
  return place;
}

int32_t NGrams::find(int order, uint64_t hash, Key key) const {
  const int64_t place = probe(contexts_, tables_[order], hash, key);
  if (contexts_[place].key == key) return place;
  if (spilled_.empty()) return kEmpty;
  const auto found = spilled_places_.find(std::bit_cast<uint64_t>(key));
  return found == spilled_places_.end() ? kEmpty : found->second;
}

int32_t NGrams::insert(int order, uint64_t hash, Key key) {
  Table& table = tables_[order];
  int64_t place = places_ + spilled_.size();
  if (table.used < most_in(table.size)) {
    ++table.used;
    place = probe(contexts_, table, hash, key);
  } else {
    if (place == INT32_MAX) throw std::bad_alloc();
    spilled_.emplace_back();
    spilled_places_[std::bit_cast<uint64_t>(key)] = place;
  }
  at(place) = {key, kUnlisted, kIdle};
  return place;
}

// Whatever is in the tree is there without its oldest word too, and without its newest.
int32_t NGrams::find_or_insert(std::span<const int32_t> words) {
  int32_t place = 1 + words.back();
  uint64_t hash = with_older(0, words.back());
  for (size_t order = 2; order <= words.size(); ++order) {
    const auto part = words.last(order);
    const Key key{place, part[0]};
    hash = with_older(hash, key.oldest);
    if ((place = find(order, hash, key)) != kEmpty) continue;
    place = insert(order, hash, key);
    mark_as_continued(part.first(order - 1));
  }
  return place;
}

void NGrams::mark_as_continued(std::span<const int32_t> words) {
  float& backoff = at(find_or_insert(words)).backoff;
  if (!matters(backoff)) backoff = 0;
}

void NGrams::add(const Entry& entry) {
  const auto words = entry.words;
  const int order = words.size();
  const float backoff = entry.backoff == 0 || order == order_ ? kIdle : entry.backoff;
  if (order == 1) {
    contexts_[++words_] = {{kEmpty, words[0]}, entry.log_prob, backoff};
    if (entry.log_prob > kNever) rarest_ = std::min(rarest_, entry.log_prob);
  } else if (order < order_) {
    Context& own = at(find_or_insert(words));
    if (std::isnan(own.log_prob)) own.log_prob = entry.log_prob, own.backoff = backoff;
  } else {
    const Key key{find_or_insert(words.subspan(1)), words[0]};
    Longest& own = longest_[probe(longest_, tables_[order], hash_of(words), key)];
    if (own.key != key) own = {key, entry.log_prob};
    mark_as_continued(words.first(order - 1));
  }
}

void NGrams::prefetch(std::span<const int32_t> words) const {
  for (const auto part : {words, words.first(words.size() - 1)}) {
    if (part.empty()) continue;
    uint64_t hash = with_older(0, part.back());
    for (int order = 2; order <= std::ssize(part); ++order) {
      const int64_t home = tables_[order].home(hash = with_older(hash, part.last(order)[0]));
      const void* slot = &longest_[order == order_ ? home : 0];
      if (order < order_) slot = &contexts_[home];
      __builtin_prefetch(slot);
      __builtin_prefetch(static_cast<const char*>(slot) + 64);  // a probe often runs on
    }
  }
}

void NGrams::set_markers(int32_t start, int32_t end) {
  start_ = start != kNoWord && order_ > 1 ? 1 + start : kEmpty;
  end_ = end;
}

Answer NGrams::score(int32_t state, int32_t word) const {
  const Context* contexts[kHighestOrder];  // the longest first
  int length = 0;
  for (; state != kEmpty; state = contexts[length++]->key.newer) contexts[length] = &at(state);

  int32_t place = 1 + word, used = 0;  // the words of the context that the listed n-gram has
  Answer answer{contexts_[place].log_prob, matters(contexts_[place].backoff) ? place : kEmpty};
  uint64_t hash = with_older(0, word);
  for (int back = 1; back <= length; ++back) {
    const Key key{place, contexts[length - back]->key.oldest};
    hash = with_older(hash, key.oldest);
    if (back + 1 == order_) {
      const Longest& own = longest_[probe(longest_, tables_[order_], hash, key)];
      if (own.key == key) answer.log_prob = own.log_prob, used = back;
      break;
    }
    if ((place = find(back + 1, hash, key)) == kEmpty) break;
    const Context& own = at(place);
    if (!std::isnan(own.log_prob)) answer.log_prob = own.log_prob, used = back;
    if (matters(own.backoff)) answer.state = place;
  }
  for (int back = used + 1; back <= length; ++back) {
    answer.log_prob += contexts[length - back]->backoff;
  }
  answer.log_prob *= kLn10;
  return answer;
}

float NGrams::end(int32_t state) const {
  const float log_prob = end_ == kNoWord ? kNever * kLn10 : score(state, end_).log_prob;
  return log_prob > kNever * kLn10 ? log_prob : rarest_ * kLn10;
}

}  // namespace torchops
