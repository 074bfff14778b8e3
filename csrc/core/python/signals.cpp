#include "core/python/signals.h"

#include <memory>

namespace torchops {
namespace {

namespace py = pybind11;

unsigned long main_thread;

// An exception cannot cross PyTorch's dispatcher whole, so it waits in a pending call.
bool run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread) return false;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  const auto raise = [](void* held) {
    std::unique_ptr<py::error_already_set>(static_cast<py::error_already_set*>(held))->restore();
    return -1;
  };
  auto* error = new py::error_already_set();
  error->value().attr("__suppress_context__") = true;  // which would be the op's own error
  if (Py_AddPendingCall(raise, error) != 0) delete error, PyErr_SetInterrupt();
  return true;
}

}  // namespace

void watch_python_signals() {
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  signal_handler_raised = &run_signal_handlers;
}

}  // namespace torchops
