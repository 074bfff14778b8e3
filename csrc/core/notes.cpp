#include "core/notes.h"

#include <utility>

namespace torchops::notes {
namespace {

thread_local std::string gathered;

}  // namespace

void add(const std::string& words) {
  if (gathered.find(words) != std::string::npos) return;
  gathered += gathered.empty() ? words : ", " + words;
}

std::string take() { return std::exchange(gathered, {}); }

}  // namespace torchops::notes
