// Sets of words, read a byte of UTF-8 at a time.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace torchops {

// Nodes are numbered breadth first, so a node's children lie side by side, after every shallower
// node.
class Trie {
 public:
  static constexpr int32_t kTop = 0, kOff = -1;

  struct Node {
    int32_t first_child = 0;
    uint16_t children = 0;
    uint8_t byte = 0;
    bool is_word = false;
    float outlook = 0;  // what the words below are worth, as the owner defines it
  };

  explicit Trie(std::vector<std::string> words);

  int32_t size() const { return nodes_.size(); }
  const Node& operator[](int32_t node) const { return nodes_[node]; }

  int32_t child(int32_t node, uint8_t byte) const {
    int32_t first = nodes_[node].first_child, count = nodes_[node].children;
    if (count == 0) return kOff;
    for (; count > 1; count -= count / 2) {
      first += nodes_[first + count / 2].byte <= byte ? count / 2 : 0;
    }
    return nodes_[first].byte == byte ? first : kOff;
  }

  int32_t find(const std::string& word) const;  // or kOff

 protected:
  // Calls visit(parent, child) for each edge, the shallowest or the deepest first.
  template <class Visit>
  void each_edge(bool deepest_first, Visit visit);

  std::vector<Node> nodes_;
};

// A node's outlook is the log of the summed probabilities of the words that begin with it. Words
// that sound alike may share a spelling, and so a node.
class KnownWords : public Trie {
 public:
  KnownWords(const std::vector<std::string>& spellings, const std::vector<float>& log_probs,
             const std::vector<int32_t>& numbers);

  // The model's numbers for the words that end at a node, in the order in which they came.
  std::span<const int32_t> numbers(int32_t node) const {
    return {numbers_.data() + firsts_[node], numbers_.data() + firsts_[node + 1]};
  }
  int32_t most_alike() const { return most_alike_; }
  float rarest() const { return rarest_; }

 private:
  std::vector<int32_t> firsts_, numbers_;
  int32_t most_alike_ = 1;
  float rarest_ = 0;
};

// Adds up the bonuses of the phrases in a text, overlapping ones too (Aho and Corasick). Each is
// stored between spaces and the text begins with one, so only whole words match. A node's outlook
// is the largest share of a bonus that the text has earned by ending in a part of its phrase.
class Hotwords : public Trie {
 public:
  Hotwords(const std::vector<std::string>& phrases, const std::vector<double>& bonuses);

  bool empty() const { return size() == 1; }
  int32_t between_words() const { return between_words_; }  // and within no phrase
  double bonus(int32_t node) const { return links_[node].bonus; }
  // The most that any node's bonus and outlook come to.
  double hope() const { return hope_; }
  bool has_byte(uint8_t byte) const { return bytes_[byte]; }

  int32_t next(int32_t node, uint8_t byte) const {
    for (; node != kTop; node = links_[node].fallback) {
      if (const int32_t found = child(node, byte); found != kOff) return found;
    }
    return byte == ' ' ? between_words_ : kTop;
  }

 private:
  struct Links {
    int32_t fallback = kTop;  // the longest proper suffix that is a node
    double bonus = 0;         // of the phrases that end here
  };

  std::vector<Links> links_;
  int32_t between_words_;
  double hope_ = 0;
  std::bitset<256> bytes_;
};

}  // namespace torchops
