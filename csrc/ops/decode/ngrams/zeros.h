// A large array of zeros, whose pages cost nothing until they are used. A damaged header may ask
// for any size.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "core/fresh_memory.h"

namespace torchops {

template <class T>
class Zeros {
 public:
  Zeros() = default;
  explicit Zeros(int64_t count) : data_(static_cast<T*>(std::calloc(count + 1, sizeof(T)))) {
    if (!data_) throw std::bad_alloc();
    ask_for_huge_pages(data_.get(), count * sizeof(T));
  }

  T& operator[](int64_t position) const { return data_.get()[position]; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace torchops
