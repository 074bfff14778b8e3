#include "core/boundary.h"

#include <cstdio>
#include <new>
#include <stdexcept>

#include "core/interrupt.h"

namespace torchops {

void run_guarded(BoxedKernel kernel, StableIValue* stack, uint64_t inputs, uint64_t outputs) {
  char message[4096];  // there may be no memory left, and PyTorch's error must find nothing to free
  const auto report = [&](const char* kind, const char* text) {
    std::snprintf(message, sizeof message, "%s%s", kind, text);
  };
  try {
    Watch watch;
    return kernel(stack, inputs, outputs);
  } catch (const std::invalid_argument& error) {
    report("[ValueError] ", error.what());
  } catch (const std::out_of_range& error) {
    report("[IndexError] ", error.what());
  } catch (const std::bad_alloc&) {
    report("[MemoryError] ", "out of memory on cpu for scratch");
  } catch (const std::length_error&) {
    report("[MemoryError] ", "out of memory on cpu for scratch");
  } catch (const std::exception& error) {
    report("", error.what());
  } catch (...) {
    report("", "torchops: a kernel failed with an unknown error");
  }
  aoti_torch_check(false, __func__, __FILE__, __LINE__, message);
}

}  // namespace torchops
