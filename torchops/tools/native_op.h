// What the bodies of a native_op see. It includes no torch header, so that they compile quickly.
#pragma once

// Unlike <cmath>, these overload the global names too, so that abs(0.5) is not 0.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include <algorithm>
#include <concepts>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#if defined(_WIN32)
#define TORCHOPS_EXPORT extern "C" __declspec(dllexport)
#else
#define TORCHOPS_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

namespace torchops {

inline constexpr int kMessageSize = 1024;

template <class Error, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* format, Values... values) {
  char message[kMessageSize];
  std::snprintf(message, sizeof message, format, values...);
  throw Error(message);
}

inline void require(bool ok, const char* message, const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  if (!ok) fail<std::invalid_argument>("%s:%d: %s", file, line, message);
}

// An integer that knows the line it was written on. A float does not convert to it.
struct Index {
  Index(std::integral auto value, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : value(value), file(file), line(line) {}

  long long value;
  const char* file;
  int line;
};

// A contiguous array, with one index per axis.
template <class T, size_t... Axes>
class Array {
  template <size_t>
  using IndexOf = Index;

 public:
  Array(const char* name, void* data, const int64_t* sizes)
      : name_(name), data_(static_cast<T*>(data)), sizes_{sizes[Axes]...} {}

  [[gnu::always_inline]] T& operator()(IndexOf<Axes>... index) const {
    int64_t offset = 0;
    ((offset = offset * sizes_[Axes] + checked(index, Axes)), ...);
    return data_[offset];
  }

  int64_t size(Index axis) const {
    require(0 <= axis.value && axis.value < int{sizeof...(Axes)}, "size() of a missing axis",
            axis.file, axis.line);
    return sizes_[axis.value];
  }

  T* data() const { return data_; }

 private:
  [[gnu::always_inline]] int64_t checked(Index index, int axis) const {
    const long long size = sizes_[axis];
    if (TORCHOPS_CHECK_BOUNDS && (index.value < 0 || index.value >= size)) {
      fail<std::out_of_range>("%s:%d: index %lld is outside axis %d of %s, whose size is %lld",
                              index.file, index.line, index.value, axis, name_, size);
    }
    return index.value;
  }

  const char* name_;
  T* data_;
  int64_t sizes_[sizeof...(Axes)];
};

template <class T, size_t... Axes>
Array<T, Axes...> array_of(std::index_sequence<Axes...>);

template <class T, size_t Rank>
using View = decltype(array_of<T>(std::make_index_sequence<Rank>()));

enum Status { kOk, kValueError, kIndexError, kRuntimeError };

// No exception may unwind into Python.
Status guarded(char* message, auto body) noexcept {
  const auto report = [&](Status status, const char* text) {
    std::snprintf(message, kMessageSize, "%s", text);
    return status;
  };
  try {
    body();
    return kOk;
  } catch (const std::invalid_argument& error) {
    return report(kValueError, error.what());
  } catch (const std::out_of_range& error) {
    return report(kIndexError, error.what());
  } catch (const std::exception& error) {
    return report(kRuntimeError, error.what());
  } catch (...) {
    return report(kRuntimeError, "the body threw something that is not a std::exception");
  }
}

}  // namespace torchops
