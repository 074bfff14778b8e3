#include "ops/decode/words/language_model.h"

#include <utility>

namespace torchops {

AnswerCache::Slot& AnswerCache::slot_of(uint64_t key) {
  const uint64_t mask = slots_.size() - 1;
  uint64_t place = key >> 32 & mask;
  while (slots_[place].key != 0 && slots_[place].key != key) place = (place + 1) & mask;
  return slots_[place];
}

std::optional<Answer> AnswerCache::find(uint64_t key) {
  const std::lock_guard lock(reading_);
  const Slot& slot = slot_of(key);
  return slot.key == 0 ? std::nullopt : std::optional(slot.answer);
}

Answer AnswerCache::fetch(uint64_t key, int32_t state, const Question& question) {
  std::unique_lock turn(asking_, std::try_to_lock);
  do {
    check_interrupt();  // a model may be slow
  } while (!turn && !turn.try_lock_for(Watch::kPeriod));
  // Only the thread whose turn it is writes, so it reads without the lock.
  if (const Slot& slot = slot_of(key); slot.key != 0) return slot.answer;
  const Answer answer = ask(state, question);

  const std::lock_guard lock(reading_);
  if (2 * size_ >= std::ssize(slots_)) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != 0) slot_of(slot.key) = slot;
    }
  }
  slot_of(key) = {key, answer};
  ++size_;
  return answer;
}

std::shared_ptr<AnswerCache> LanguageModel::cache() {
  const std::lock_guard lock(mutex_);
  if (!cache_ || cache_->is_full()) cache_ = new_cache();
  return cache_;
}

}  // namespace torchops
