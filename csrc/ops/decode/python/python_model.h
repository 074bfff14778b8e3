// A language model that is a Python object. Locks are taken before the GIL, never under it.
#pragma once

#include "core/errors.h"
#include "ops/decode/python/bindings.h"
#include "ops/decode/words/language_model.h"

namespace torchops {

class PythonAnswers final : public AnswerCache {
 public:
  PythonAnswers(const py::object& model, const py::list& words, int64_t capacity)
      : AnswerCache(capacity), held_(new Held{model.attr("score"), model.attr("end"), words}) {
    number(model.attr("start")());
  }

  ~PythonAnswers() override {
    const py::gil_scoped_acquire gil;
    held_.reset();
  }

  int32_t adopt(const AnswerCache& other, int32_t state) override {
    const py::gil_scoped_acquire gil;
    return number(static_cast<const PythonAnswers&>(other).held_->states[state]);
  }

 private:
  static constexpr Checks kCheck{"CTCDecoder"};

  struct Held {
    py::object score, end;
    py::list words;  // by number
    py::list states = py::list();
    py::dict numbers = py::dict();
  };

  Answer ask(int32_t state, const Question& question) override {
    const py::gil_scoped_acquire gil;
    const py::object before = held_->states[state];
    if (std::holds_alternative<std::monostate>(question)) return {log_prob(held_->end(before)), 0};
    const int32_t* listed = std::get_if<int32_t>(&question);
    const py::object word =
        listed ? py::object(held_->words[*listed]) : as_text(std::get<std::string>(question));
    const py::object reply = held_->score(before, word);
    if (!PyTuple_Check(reply.ptr()) || py::len(reply) != 2) {
      refuse<py::type_error>("score must return (log-probability, state)", reply);
    }
    const auto pair = py::reinterpret_borrow<py::tuple>(reply);
    return {log_prob(pair[0]), number(pair[1])};
  }

  static float log_prob(const py::object& reply) {
    const float value = PyFloat_AsDouble(reply.ptr());
    if (value == -1 && PyErr_Occurred()) {
      PyErr_Clear();
      refuse<py::type_error>("log-probabilities must be numbers", reply);
    }
    if (!(value < HUGE_VALF)) refuse<py::value_error>("log-probabilities must be below inf", reply);
    return value;
  }

  // Equal states share a number. Their hash may be Python code, which lets other threads in, so
  // the place in the list is claimed first.
  int32_t number(const py::object& state) {
    if (PyObject* found = PyDict_GetItemWithError(held_->numbers.ptr(), state.ptr())) {
      return PyLong_AsLong(found);
    }
    if (PyErr_Occurred()) {
      if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw py::error_already_set();
      PyErr_Clear();
      refuse<py::type_error>("states must be hashable", state);
    }
    const py::int_ fresh(held_->states.size());
    held_->states.append(state);
    PyObject* kept = PyDict_SetDefault(held_->numbers.ptr(), state.ptr(), fresh.ptr());
    if (!kept) throw py::error_already_set();
    return PyLong_AsLong(kept);
  }

  template <class Error>
  [[noreturn]] static void refuse(const char* rule, const py::object& value) {
    kCheck.fail<Error>("the language model's ", rule, ", got ", std::string(py::repr(value)));
  }

  std::unique_ptr<Held> held_;
};

// It is made and destroyed under the GIL.
class PythonModel final : public LanguageModel {
 public:
  PythonModel(py::object model, py::list words, int64_t capacity)
      : model_(std::move(model)), words_(std::move(words)), capacity_(capacity) {}

  // A worker would otherwise make and drop a Python thread state for every question.
  void attend(const std::function<void()>& work) override {
    const py::gil_scoped_acquire thread_state;
    const py::gil_scoped_release released;
    work();
  }

 private:
  std::shared_ptr<AnswerCache> new_cache() override {
    const py::gil_scoped_acquire gil;
    return std::make_shared<PythonAnswers>(model_, words_, capacity_);
  }

  py::object model_;
  py::list words_;
  int64_t capacity_;
};

}  // namespace torchops
