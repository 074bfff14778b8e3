#include "ops/decode/words/trie.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace torchops {
namespace {

std::vector<std::string> between_spaces(std::vector<std::string> phrases) {
  for (std::string& phrase : phrases) phrase.insert(phrase.begin(), ' '), phrase.push_back(' ');
  return phrases;
}

}  // namespace

Trie::Trie(std::vector<std::string> words) : nodes_(1) {
  std::sort(words.begin(), words.end());
  struct Stretch {
    size_t begin, end, depth;  // the sorted words below a node
  };
  std::vector<Stretch> below{{0, words.size(), 0}};
  for (size_t node = 0; node < nodes_.size(); ++node) {
    auto [begin, end, depth] = below[node];
    for (; begin < end && words[begin].size() == depth; ++begin) nodes_[node].is_word = true;
    nodes_[node].first_child = size();
    while (begin < end) {
      const size_t first = begin;
      while (begin < end && words[begin][depth] == words[first][depth]) ++begin;
      nodes_.push_back({.byte = static_cast<uint8_t>(words[first][depth])});
      below.push_back({first, begin, depth + 1});
      ++nodes_[node].children;
    }
  }
}

int32_t Trie::find(const std::string& word) const {
  int32_t node = kTop;
  for (size_t k = 0; k < word.size() && node != kOff; ++k) node = child(node, word[k]);
  return node;
}

template <class Visit>
void Trie::each_edge(bool deepest_first, Visit visit) {
  for (int32_t k = 0; k < size(); ++k) {
    const int32_t parent = deepest_first ? size() - 1 - k : k, first = nodes_[parent].first_child;
    for (int32_t node = first; node < first + nodes_[parent].children; ++node) visit(parent, node);
  }
}

KnownWords::KnownWords(const std::vector<std::string>& spellings,
                       const std::vector<float>& log_probs, const std::vector<int32_t>& numbers)
    : Trie(spellings), firsts_(size() + 1), numbers_(spellings.size()) {
  constexpr float kLeast = -700;  // whose exponential is still a double
  std::vector<double> masses(size());
  std::vector<int32_t> ends;
  for (size_t k = 0; k < spellings.size(); ++k) {
    const int32_t node = ends.emplace_back(find(spellings[k]));
    const float log_prob = std::max(log_probs.at(k), kLeast);
    masses[node] += std::exp(double{log_prob});
    rarest_ = std::min(rarest_, log_prob);
    most_alike_ = std::max(most_alike_, ++firsts_[node]);
  }
  std::partial_sum(firsts_.begin(), firsts_.end(), firsts_.begin());
  for (size_t k = ends.size(); k-- > 0;) numbers_[--firsts_[ends[k]]] = numbers.at(k);
  each_edge(true, [&](int32_t parent, int32_t node) {
    masses[parent] += masses[node];
    nodes_[node].outlook = std::min(std::log(masses[node]), 0.0);
  });
}

Hotwords::Hotwords(const std::vector<std::string>& phrases, const std::vector<double>& bonuses)
    : Trie(between_spaces(phrases)), links_(size()), between_words_(empty() ? kTop : 1) {
  for (size_t k = 0; k < phrases.size(); ++k) {
    int32_t node = between_words_, depth = 0;
    for (const uint8_t byte : phrases[k]) {
      bytes_[byte] = true;
      float& outlook = nodes_[node = child(node, byte)].outlook;
      outlook = std::max<float>(outlook, bonuses.at(k) * ++depth / (phrases[k].size() + 1));
    }
    links_[child(node, ' ')].bonus = bonuses.at(k);
  }
  each_edge(false, [&](int32_t parent, int32_t node) {
    if (parent == kTop) return;
    const int32_t fallback = next(links_[parent].fallback, nodes_[node].byte);
    links_[node] = {fallback, links_[fallback].bonus + links_[node].bonus};
    nodes_[node].outlook = std::max(nodes_[node].outlook, nodes_[fallback].outlook);
    hope_ = std::max(hope_, std::max(links_[node].bonus, 0.0) + nodes_[node].outlook);
  });
}

}  // namespace torchops
