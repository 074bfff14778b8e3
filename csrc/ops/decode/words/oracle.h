// One search's line to the language model, whichever kind that is.
#pragma once

#include "ops/decode/words/word_search.h"

namespace torchops {

class Oracle {
 public:
  explicit Oracle(const Language& language)
      : ngrams_(language.ngrams.get()), model_(language.model.get()) {}

  // Returns the state in which a sentence starts.
  int32_t restart() {
    if (model_) answers_ = model_->cache();
    return ngrams_ ? ngrams_->start() : 0;
  }

  Answer about(int32_t state, int32_t number) const {
    if (ngrams_) return ngrams_->score(state, number);
    return answers_->get(state, mix(kListed, number), [=] { return Question(number); });
  }

  // Only a model that is no file can tell unlisted words apart.
  template <class Spell>
  Answer about_unlisted(int32_t state, uint64_t hash, Spell spell) const {
    return answers_->get(state, hash, [&] { return Question(spell()); });
  }

  float about_end(int32_t state) const {
    if (ngrams_) return ngrams_->end(state);
    return model_ ? answers_->get(state, kEnd, [] { return Question(); }).log_prob : 0;
  }

  // A full cache gives way to a new one, in which states have other numbers. Then this calls
  // renumber(translate), where translate(state) changes one in place.
  template <class Renumber>
  void make_room(Renumber renumber) {
    if (!model_ || !answers_->is_full()) return;
    const std::shared_ptr<AnswerCache> old = std::exchange(answers_, model_->cache());
    renumber([&](int32_t& state) { state = answers_->adopt(*old, state); });
  }

 private:
  static constexpr uint64_t kEnd = 1, kListed = 0x13198a2e03707344;  // in place of a word's hash

  const NGrams* const ngrams_;
  LanguageModel* const model_;
  std::shared_ptr<AnswerCache> answers_;
};

}  // namespace torchops
