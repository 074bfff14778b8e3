#include "pages/system.h"

#if defined(__linux__) && defined(__LP64__)

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <span>
#include <string_view>

#include "core/fresh_memory.h"

namespace torchops::pages {
namespace {

int64_t room_under(int resource, int64_t used) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return std::min<rlim_t>(limit.rlim_cur, INT64_MAX) - used;
}

// A loaded library calls each exported function through a slot that the loader has filled.
class Imports {
 public:
  explicit Imports(const dl_phdr_info& library) : base_(library.dlpi_addr) {
    for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      if (segment.p_type == PT_DYNAMIC) dynamic_ = at<const Elf64_Dyn>(segment.p_vaddr);
      if (segment.p_type == PT_GNU_RELRO) sealed_end_ = base_ + segment.p_vaddr + segment.p_memsz;
    }
  }

  void** slot_of(std::string_view symbol) const {
    if (entry(DT_PLTREL) != DT_RELA) return nullptr;
    const auto* symbols = at<const Elf64_Sym>(entry(DT_SYMTAB));
    const auto* names = at<const char>(entry(DT_STRTAB));
    const size_t count = entry(DT_PLTRELSZ) / sizeof(Elf64_Rela);
    for (const Elf64_Rela& call : std::span(at<const Elf64_Rela>(entry(DT_JMPREL)), count)) {
      if (names + symbols[ELF64_R_SYM(call.r_info)].st_name == symbol) {
        return at<void*>(call.r_offset);
      }
    }
    return nullptr;
  }

  // The loader may have made the slot's page read-only.
  bool write(void** slot, void* function) const {
    const uintptr_t size = getpagesize(), page = reinterpret_cast<uintptr_t>(slot) / size * size;
    const auto allow = [&](int access) {
      return page + size > sealed_end_ ||
             mprotect(reinterpret_cast<void*>(page), size, access) == 0;
    };
    if (!allow(PROT_READ | PROT_WRITE)) return false;
    __atomic_store_n(slot, function, __ATOMIC_SEQ_CST);
    allow(PROT_READ);
    return true;
  }

 private:
  // Some loaders have added the base to an address already.
  template <class T>
  T* at(uintptr_t address) const {
    return reinterpret_cast<T*>(address < base_ ? base_ + address : address);
  }

  uintptr_t entry(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* item = dynamic_; item && item->d_tag != DT_NULL; ++item) {
      if (item->d_tag == tag) return item->d_un.d_val;
    }
    return 0;
  }

  uintptr_t base_, sealed_end_ = 0;
  const Elf64_Dyn* dynamic_ = nullptr;
};

}  // namespace

// Linux maps downwards from near the top, where our library lies, and the heap grows up from two
// thirds of that.
char* remote_address() {
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(&remote_address) / 8 * 7 / kPage *
                                 kPage);
}

// Without MAP_FIXED, the place is only a wish: so nobody else's mapping is ever replaced.
bool map_page(char* place, char* spare) {
  void* const mapped =
      mmap(place, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == place && !spare) prepare_fresh_memory(place, kPage);
  if (mapped == place &&
      (!spare || mremap(spare, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place)) {
    return true;
  }
  if (mapped != MAP_FAILED) munmap(mapped, kPage);
  if (spare) unmap_page(spare);
  return false;
}

void unmap_page(char* page) { munmap(page, kPage); }

// Without /proc there is no room, and so nothing is kept for long.
ProcessMemory process_memory() {
  char text[256] = {};
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const bool was_read = ::read(file, text, sizeof text - 1) > 0;
  close(file);
  int64_t mapped, resident, data;
  const char* const format = "%" SCNd64 " %" SCNd64 " %*d %*d %*d %" SCNd64;
  if (!was_read || std::sscanf(text, format, &mapped, &resident, &data) != 3) return {};
  const int64_t size = getpagesize();
  return {resident * size,
          std::min(room_under(RLIMIT_AS, mapped * size), room_under(RLIMIT_DATA, data * size))};
}

void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

bool redirect_calls(const char* library, const char* symbol, void* ours, void** theirs) {
  struct Search {
    std::string_view name;
    dl_phdr_info found{};
  } search{library};
  const auto visit = [](dl_phdr_info* loaded, size_t, void* state) -> int {
    Search& search = *static_cast<Search*>(state);
    search.found = *loaded;
    return std::string_view(loaded->dlpi_name).ends_with(search.name);
  };
  if (!dl_iterate_phdr(visit, &search)) return false;
  const Imports imports(search.found);
  void** const slot = imports.slot_of(symbol);
  void* const handle = dlopen(search.found.dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
  if (!slot || !handle) return false;
  *theirs = dlsym(handle, symbol);
  // Not if someone else has redirected it, or if the loader has yet to write to the slot.
  return *slot == *theirs && imports.write(slot, ours);
}

}  // namespace torchops::pages

#else

namespace torchops::pages {

char* remote_address() { return nullptr; }
bool map_page(char*, char*) { return false; }
void unmap_page(char*) {}
ProcessMemory process_memory() { return {}; }
void around_fork(void (*)(), void (*)(), void (*)()) {}
bool redirect_calls(const char*, const char*, void*, void**) { return false; }

}  // namespace torchops::pages

#endif
