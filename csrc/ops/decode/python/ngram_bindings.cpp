// Python opens and unpacks an ARPA file, and feeds its text to the reader.
#include "ops/decode/ngrams/arpa.h"
#include "ops/decode/python/bindings.h"

namespace torchops {
namespace {

// A message may quote the file, which may hold any bytes.
template <class Step>
auto reading(Step step) {
  try {
    const py::gil_scoped_release released;
    return step();
  } catch (const std::invalid_argument& error) {
    PyErr_SetObject(PyExc_ValueError, as_text(error.what()).ptr());
    throw py::error_already_set();
  }
}

std::pair<float, int32_t> score(const NGrams& model, int32_t state, int32_t word) {
  if (!model.is_state(state) || word < 0 || word >= model.words()) throw py::index_error();
  const Answer answer = model.score(state, word);
  return {answer.log_prob, answer.state};
}

float end(const NGrams& model, int32_t state) {
  if (!model.is_state(state)) throw py::index_error();
  return model.end(state);
}

}  // namespace

void bind_ngrams(py::module_& module) {
  py::class_<NGrams, std::shared_ptr<NGrams>>(module, "NGrams", py::module_local())
      .def("start", &NGrams::start)
      .def("score", &score)
      .def("end", &end)
      .def("log_probs", [](const NGrams& model) {
        std::vector<float> alone(model.words());
        for (int32_t word = 0; word < model.words(); ++word)
          alone[word] = model.score(0, word).log_prob;
        return alone;
      });
  py::class_<ArpaReader>(module, "ArpaReader", py::module_local())
      .def(py::init())
      .def("feed",
           [](ArpaReader& reader, std::string_view text) { reading([&] { reader.feed(text); }); })
      .def("finish", [](ArpaReader& reader) { return reading([&] { return reader.finish(); }); })
      .def("words", [](const ArpaReader& reader) { return py::bytes(reader.words()); })
      .def("line_of", &ArpaReader::line_of);
}

}  // namespace torchops
