// What a planner chose, in words, for torchops.explain(). It costs one load while nobody listens.
#pragma once

#include <atomic>
#include <string>

namespace torchops::notes {

inline std::atomic<bool> wanted{false};

void add(const std::string& words);
// The calling thread's notes since the last call, each once.
std::string take();

}  // namespace torchops::notes

namespace torchops {

// `words` is a string, or for one that takes time to make, a function that returns it.
template <class Words>
void note(const Words& words) {
  if (!notes::wanted.load(std::memory_order_relaxed)) return;
  if constexpr (std::is_invocable_v<Words>) {
    notes::add(words());
  } else {
    notes::add(words);
  }
}

}  // namespace torchops
