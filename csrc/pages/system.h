// All that the pool asks of the operating system. Only Linux answers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace torchops::pages {

inline constexpr size_t kPage = 2 << 20;

// The start of a page, with nothing mapped for a long way after it.
char* remote_address();
// Maps the page `spare` at `place`, or with null a fresh one. False if the place is taken or a
// limit forbids it. Either way nothing is left at `spare`.
bool map_page(char* place, char* spare);
void unmap_page(char* page);

struct ProcessMemory {
  int64_t resident = 0;
  int64_t room = 0;  // that the limits on addresses and on data leave
};
ProcessMemory process_memory();

void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Sends the calls that `library` makes of the exported function `symbol` to `ours`, after setting
// `theirs` to that function. False if it makes none.
bool redirect_calls(const char* library, const char* symbol, void* ours, void** theirs);

template <class Function>
bool redirect(const char* library, const char* symbol, Function* ours, Function*& theirs) {
  return redirect_calls(library, symbol, reinterpret_cast<void*>(ours),
                        reinterpret_cast<void**>(&theirs));
}

}  // namespace torchops::pages
