#include "core/aten.h"

#include <stdexcept>
#include <string>

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace torchops::aten {
namespace {

// A function that only some torches export, or null.
void* find_in_torch(const char* name) {
#if defined(_WIN32)
  return reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"torch_cpu.dll"), name));
#else
  Dl_info library;
  if (!dladdr(reinterpret_cast<void*>(&aoti_torch_check), &library)) return nullptr;
  return dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
#endif
}

// PyTorch's C interface returns only a status. From 2.13 on it keeps the message, and before that
// it logs it.
void check_status(AOTITorchError status, const char* op) {
  if (status == AOTI_TORCH_SUCCESS) return;
  static const auto message = reinterpret_cast<const char* (*)()>(
      find_in_torch("torch_exception_get_what_without_backtrace"));
  throw std::runtime_error(std::string("torchops: ") + op + " failed: " +
                           (message ? message() : "PyTorch has written the cause to stderr"));
}

}  // namespace

void call(const char* op, const char* overload, StableIValue* stack) {
  check_status(torch_call_dispatcher(op, overload, stack, TORCH_ABI_VERSION), op);
}

void copy(const torch::stable::Tensor& target, const torch::stable::Tensor& source, bool queued) {
  check_status(aoti_torch_copy_(target.get(), source.get(), queued), "aten::copy_");
}

void zero(const torch::stable::Tensor& target) {
  check_status(aoti_torch_zero_(target.get()), "aten::zero_");
}

}  // namespace torchops::aten
