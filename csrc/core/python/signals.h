// Python's side of core/interrupt.h.
#pragma once

#undef TORCH_TARGET_VERSION  // pybind11 needs no torch, yet torch 2.11's copy of it refuses this
#include <pybind11/pybind11.h>

#include "core/interrupt.h"

namespace torchops {

// From now on, long calls see Ctrl-C.
void watch_python_signals();

// For work that Python calls directly, and not as an op. It runs without the GIL.
template <class Work>
auto run_watched(Work work) {
  try {
    const pybind11::gil_scoped_release released;
    Watch watch;
    return work();
  } catch (const Interrupted&) {
    if (Py_MakePendingCalls() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw pybind11::error_already_set();
  }
}

}  // namespace torchops
