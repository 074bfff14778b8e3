#include "core/python/plain_call.h"

namespace torchops {
namespace {

namespace py = pybind11;

enum Question {
  kTensor,
  kParameter,
  kObstacles,
  kPullBacks,
  kForwardMode,
  kLevelName,
  kGradEnabled,
  kHasStorage,
  kRequiresGradName,
  kBelowAutograd,
  kQuestionCount
};

py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

bool is_true(PyObject* result) { return owned(result).ptr() != Py_False; }

bool is_plain(PyObject* questions, PyObject* args, Py_ssize_t tensor_count) {
  const auto ask = [=](Question which) { return PyTuple_GET_ITEM(questions, which); };
  const bool records = is_true(PyObject_CallNoArgs(ask(kGradEnabled)));
  for (Py_ssize_t i = 0; i < tensor_count; ++i) {
    PyObject* tensor = PyTuple_GET_ITEM(args, i);
    if (tensor == Py_None) continue;
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(tensor));
    if (type != ask(kTensor) && type != ask(kParameter)) return false;
    if (!records) continue;
    if (is_true(PyObject_GetAttr(tensor, ask(kRequiresGradName)))) return false;
    if (!is_true(PyObject_CallOneArg(ask(kHasStorage), tensor))) return false;
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(ask(kObstacles)); ++i) {
    if (is_true(PyObject_CallNoArgs(PyTuple_GET_ITEM(ask(kObstacles), i)))) return false;
  }
  const py::object level = owned(PyObject_GetAttr(ask(kForwardMode), ask(kLevelName)));
  return PyLong_AsLong(level.ptr()) < 0 && PyList_GET_SIZE(ask(kPullBacks)) == 0;
}

PyObject* plain_call(PyObject* questions, PyObject* const* given, Py_ssize_t count) try {
  if (count != 3 || !PyTuple_Check(given[1])) return PyErr_BadArgument(), nullptr;
  const Py_ssize_t tensor_count = std::min(PyLong_AsSsize_t(given[2]), PyTuple_GET_SIZE(given[1]));
  if (!is_plain(questions, given[1], tensor_count)) Py_RETURN_NONE;
  // It holds for as long as it lives.
  const py::object guard = owned(PyObject_CallNoArgs(PyTuple_GET_ITEM(questions, kBelowAutograd)));
  return PyObject_Call(given[0], given[1], nullptr);
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
}

}  // namespace

py::object make_plain_call(const py::tuple& questions) {
  if (questions.size() != kQuestionCount) throw py::value_error("the questions do not match");
  // Not through pybind11, whose own dispatch costs as much as all of this.
  static PyMethodDef method{
      "plain_call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&plain_call)),
      METH_FASTCALL, nullptr};
  return owned(PyCFunction_New(&method, questions.ptr()));
}

}  // namespace torchops
