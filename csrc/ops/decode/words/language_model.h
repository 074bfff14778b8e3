// A language model that is slow to ask, as the search sees it: numbered states, behind a cache of
// its answers.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/interrupt.h"
#include "ops/decode/words/hash.h"

namespace torchops {

// The sentence's end, a word or token by its number, or an unlisted word.
using Question = std::variant<std::monostate, int32_t, std::string>;

struct Answer {
  float log_prob;
  int32_t state;  // after the word
};

// The answers so far, shared by all threads and calls. States have numbers only within one cache,
// and a sentence starts in state 0.
class AnswerCache {
 public:
  explicit AnswerCache(int64_t capacity) : capacity_(capacity) {}
  virtual ~AnswerCache() = default;

  // spell() gives the question whose hash is `word`. The model is
  // asked by one thread at a time, while the others go on reading.
  template <class Spell>
  Answer get(int32_t state, uint64_t word, Spell spell) {
    const uint64_t key = mix(mix(word, 0), state) | 1;
    if (const auto answer = find(key)) return *answer;
    return fetch(key, state, spell());
  }

  // It still takes answers, but searches should move on to a new one.
  bool is_full() const { return size_.load(std::memory_order_relaxed) >= capacity_; }

  // This cache's number for another's state.
  virtual int32_t adopt(const AnswerCache& other, int32_t state) = 0;

 private:
  struct Slot {
    uint64_t key = 0;  // odd when in use
    Answer answer{};
  };

  virtual Answer ask(int32_t state, const Question& question) = 0;

  std::optional<Answer> find(uint64_t key);
  Answer fetch(uint64_t key, int32_t state, const Question& question);
  Slot& slot_of(uint64_t key);

  const int64_t capacity_;
  std::atomic<int64_t> size_{0};
  std::vector<Slot> slots_{1024};
  std::mutex reading_;
  std::timed_mutex asking_;
};

class LanguageModel {
 public:
  virtual ~LanguageModel() = default;

  // The current cache, which is replaced once it is full. So memory stays bounded.
  std::shared_ptr<AnswerCache> cache();

  // Calls `work`, in which the calling thread may ask many times.
  virtual void attend(const std::function<void()>& work) = 0;

 private:
  virtual std::shared_ptr<AnswerCache> new_cache() = 0;

  std::mutex mutex_;
  std::shared_ptr<AnswerCache> cache_;
};

}  // namespace torchops
