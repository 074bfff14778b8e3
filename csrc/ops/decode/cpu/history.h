// What the beam search remembers of its hypotheses: lists that share their beginnings, as trees.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

namespace torchops::TORCHOPS_TARGET {

inline constexpr int32_t kRoot = 0, kNone = -1;

// A Node has a `parent`, which is always older than it. The root is its own parent.
template <class Node>
class Tree {
 public:
  void reset() {
    nodes_.assign(1, Node{});
    crowded_ = kSlack;
  }

  Node& operator[](int32_t id) { return nodes_[id]; }
  const Node& operator[](int32_t id) const { return nodes_[id]; }
  int32_t size() const { return nodes_.size(); }

  int32_t add(const Node& node) {
    if (nodes_.size() == INT32_MAX) throw std::bad_alloc();
    nodes_.push_back(node);
    return size() - 1;
  }

  int32_t common_ancestor(int32_t a, int32_t b) const {
    while (a != b) a > b ? a = nodes_[a].parent : b = nodes_[b].parent;
    return a;
  }

  // The last that is common to the ids for which each(visit) calls visit(id), which descend from
  // `known`. It costs a step for each node between them and `known`.
  template <class Each>
  int32_t ancestor_of_all(int32_t known, Each each) {
    enum : uint8_t { kUnseen, kOnFirstLine, kOnAnother };
    seen_.resize(size());
    int32_t lowest = kNone;
    each([&](int32_t id) {
      const bool is_first = lowest == kNone;
      if (is_first) lowest = id;
      for (; id != known && seen_[id] == kUnseen; id = nodes_[id].parent) {
        seen_[id] = is_first ? kOnFirstLine : kOnAnother;
      }
      if (!is_first && (id == known || seen_[id] == kOnFirstLine)) lowest = std::min(lowest, id);
    });
    each([&](int32_t id) {
      while (std::exchange(seen_[id], kUnseen) != kUnseen) id = nodes_[id].parent;
    });
    return lowest == kNone ? known : lowest;
  }

  // True once the tree has doubled, so pruning costs a constant per node.
  bool needs_pruning() const { return size() > crowded_; }

  // Keeps the nodes in use and their ancestors. each_in_use(visit) calls visit(id) with a reference
  // to every id that is in use, and these are renumbered.
  template <class EachInUse>
  void prune(EachInUse each_in_use) {
    renumbered_.assign(size(), 0);
    each_in_use([&](int32_t id) { renumbered_[id] = 1; });
    for (int32_t id = size() - 1; id > kRoot; --id) {
      renumbered_[nodes_[id].parent] |= renumbered_[id];
    }
    int32_t kept = 0;
    for (int32_t id = kRoot, end = size(); id < end; ++id) {
      const int32_t is_kept = std::exchange(renumbered_[id], kept);
      nodes_[kept] = nodes_[id];
      nodes_[kept].parent = renumbered_[nodes_[id].parent];
      kept += is_kept;
    }
    nodes_.resize(kept);
    crowded_ = 2 * int64_t{kept} + kSlack;
    each_in_use([&](int32_t& id) { id = renumbered_[id]; });
  }

 private:
  static constexpr int64_t kSlack = 4096;

  std::vector<Node> nodes_;
  std::vector<int32_t> renumbered_;
  std::vector<uint8_t> seen_;
  int64_t crowded_ = kSlack;
};

struct Prefix {
  int32_t parent = kRoot, label = kNone;
  int32_t place = kNone;  // in the beam
  int32_t first_child = kNone, next_sibling = kNone;
};

// One node per prefix. A prefix that leaves the beam and returns gets its old node, and so is again
// known as the parent of its children.
class PrefixTree : public Tree<Prefix> {
 public:
  int32_t child(int32_t parent, int32_t label) {
    PrefixTree& nodes = *this;
    for (int32_t id = nodes[parent].first_child; id != kNone; id = nodes[id].next_sibling) {
      if (nodes[id].label == label) return id;
    }
    return link(add({.parent = parent, .label = label}));
  }

  template <class EachInUse>
  void prune(EachInUse each_in_use) {
    Tree::prune(each_in_use);
    for (int32_t id = kRoot; id < size(); ++id) {
      (*this)[id].first_child = kNone;
      if (id != kRoot) link(id);
    }
  }

 private:
  int32_t link(int32_t id) {
    Prefix& node = (*this)[id];
    node.next_sibling = std::exchange((*this)[node.parent].first_child, id);
    return id;
  }
};

}  // namespace torchops::TORCHOPS_TARGET
