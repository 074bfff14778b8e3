#pragma once

#undef TORCH_TARGET_VERSION  // pybind11 needs no torch, yet torch 2.11's copy of it refuses this
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace torchops {

namespace py = pybind11;

// What torchops.text calls.
void bind_word_search(py::module_& module);
void bind_ngrams(py::module_& module);

// Tokens of single bytes can spell what is not UTF-8.
inline py::object as_text(const std::string& bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace");
  if (!text) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(text);
}

}  // namespace torchops
