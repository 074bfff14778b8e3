// Scratch memory for kernels, and the treatment that all fresh memory gets.
#pragma once

#include <cstdint>
#include <memory>

namespace torchops::cpu {

// Asks for huge pages under a large range: first touches otherwise cost more than most kernels.
void prepare_fresh_memory(void* data, int64_t bytes);

// For tests: fresh memory is filled with NaN, so that reading or leaving an unwritten element
// shows.
void set_poison(bool enabled);

// Aligned to a cache line. Throws std::bad_alloc.
void* allocate(int64_t count, int64_t element_bytes);
void release(void* data);

// An uninitialised array.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : data_(static_cast<T*>(allocate(count, sizeof(T)))) {}

  T* data() const { return data_.get(); }
  T& operator[](int64_t position) const { return data_.get()[position]; }

 private:
  struct Free {
    void operator()(T* data) const { release(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace torchops::cpu
