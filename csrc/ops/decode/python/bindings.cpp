// The word search holds tries, streams and Python objects, which no op schema can carry. So it is
// bound directly, and torchops.text checks its arguments.
#include "ops/decode/python/bindings.h"

#include "core/python/signals.h"
#include "ops/decode/python/python_model.h"
#include "ops/decode/searches.h"
#include "ops/decode/words/word_search.h"

namespace torchops {
namespace {

// As share_searches.
template <class Work>
void run(const WordDecoding& problem, int64_t classes, std::span<const int64_t> lengths,
         Work work) {
  run_watched([&] {
    share_searches(lengths, problem.beam.frame_cost(classes), [&](cpu::TaskQueue& queue) {
      const auto& model = problem.language->model;
      model ? model->attend([&] { work(queue); }) : work(queue);
    });
  });
}

// See _C.pyi.
py::list to_python(const std::vector<Transcript>& transcripts) {
  py::list all;
  for (const Transcript& own : transcripts) {
    py::list words, marks;
    for (const Word& word : own.words) {
      words.append(py::make_tuple(as_text(word.text), word.start, word.end, word.confidence));
      marks.append(2 * word.choice + word.is_spaced);
    }
    all.append(
        py::make_tuple(own.score, own.acoustic_score, own.lm_score, own.first_frame, words, marks));
  }
  return all;
}

// Scores are a CPU tensor of float32 with contiguous classes, which the call keeps alive.
const float* data_of(const py::object& scores) {
  return reinterpret_cast<const float*>(scores.attr("data_ptr")().cast<uintptr_t>());
}
int64_t stride_of(const py::object& scores, int axis) {
  return scores.attr("stride")(axis).cast<int64_t>();
}

int64_t classes_of(const py::object& scores, const WordDecoding& problem) {
  const auto classes = scores.attr("size")(-1).cast<int64_t>();
  const Spelling& spelling = problem.language->spelling;
  Checks("CTCDecoder")(spelling.blank < classes && classes <= std::ssize(spelling.tokens),
                       "the scores have other classes than the vocabulary");
  return classes;
}

// `scores` is (B, T, C).
py::list decode(const WordDecoding& problem, const py::object& scores,
                const std::vector<int64_t>& lengths) {
  const float* data = data_of(scores);
  const int64_t batch_stride = stride_of(scores, 0), frame_stride = stride_of(scores, 1);
  std::vector<std::vector<Transcript>> found(lengths.size());
  const int64_t classes = classes_of(scores, problem);
  run(problem, classes, lengths, [&](cpu::TaskQueue& queue) {
    const std::unique_ptr<WordSearch> search = TORCHOPS_ON_CPU(make_word_search)(problem, classes);
    for (int64_t b; queue.pop(b);) {
      search->restart();
      search->push(data + b * batch_stride, lengths[b], frame_stride);
      found[b] = search->report();
    }
  });
  py::list all;
  for (const auto& transcripts : found) all.append(to_python(transcripts));
  return all;
}

class Stream {
 public:
  explicit Stream(const WordDecoding& problem) : problem_(problem) {}

  // `scores` is (T, C), with the same C each time. Also returns the settled frame.
  py::tuple push(const py::object& scores) {
    const float* data = data_of(scores);
    const int64_t frames = py::len(scores), frame_stride = stride_of(scores, 0);
    std::vector<Transcript> found;
    const int64_t classes = classes_of(scores, problem_);
    run(problem_, classes, {&frames, 1}, [&](cpu::TaskQueue&) {
      if (!search_) (search_ = TORCHOPS_ON_CPU(make_word_search)(problem_, classes))->restart();
      search_->push(data, frames, frame_stride);
      found = search_->report();
    });
    return py::make_tuple(to_python(found), search_->settled_frame());
  }

 private:
  const WordDecoding problem_;
  std::unique_ptr<WordSearch> search_;
};

using Joints = decltype(Spelling::joints);

Spelling make_spelling(const std::vector<std::tuple<std::string, int, bool, int32_t>>& tokens,
                       int32_t blank, const Joints& joints,
                       const std::vector<std::tuple<uint32_t, uint32_t, int>>& scripts) {
  Spelling spelling{{}, blank, joints, {}};
  for (const auto& [text, front, ends_word, number] : tokens) {
    spelling.tokens.push_back({text, Edge(front), ends_word, number});
  }
  for (const auto& [first, last, edge] : scripts)
    spelling.scripts.push_back({first, last, Edge(edge)});
  return spelling;
}

// `model` is None, an NGrams, or a Python model, which is asked about `names[number]`.
std::shared_ptr<Language> make_language(
    const Spelling& spelling, const std::vector<std::string>& words,
    const std::vector<float>& log_probs, const std::vector<int32_t>& numbers, bool words_alone,
    const py::object& model, const py::list& names, int64_t cache_size, bool scores_tokens,
    std::optional<std::tuple<float, float, int32_t>> foreign, bool lifts_hotwords) {
  auto language = std::make_shared<Language>(Language{spelling,
                                                      KnownWords(words, log_probs, numbers),
                                                      words_alone,
                                                      {},
                                                      {},
                                                      scores_tokens,
                                                      {},
                                                      lifts_hotwords});
  if (foreign) language->foreign = {get<0>(*foreign), get<1>(*foreign), get<2>(*foreign)};
  if (py::isinstance<NGrams>(model)) {
    language->ngrams = model.cast<std::shared_ptr<NGrams>>();
  } else if (!model.is_none()) {
    language->model = std::make_shared<PythonModel>(model, names, cache_size);
  }
  return language;
}

std::vector<int32_t> numbers_of(const Language& language, const std::string& spelling) {
  const int32_t node = language.words.find(spelling);
  if (node == Trie::kOff) return {};
  return {language.words.numbers(node).begin(), language.words.numbers(node).end()};
}

WordDecoding make_problem(std::shared_ptr<Language> language,
                          const std::vector<std::string>& hotwords,
                          const std::vector<double>& bonuses, double lm_weight, double word_bonus,
                          double unknown_penalty, int64_t beam_width, double beam_threshold,
                          int64_t n_best, int64_t reported) {
  return {language,        Hotwords(hotwords, bonuses),  lm_weight, word_bonus,
          unknown_penalty, {beam_width, beam_threshold}, n_best,    reported};
}

}  // namespace

void bind_word_search(py::module_& module) {
  py::class_<Spelling>(module, "Spelling", py::module_local()).def(py::init(&make_spelling));
  py::class_<Language, std::shared_ptr<Language>>(module, "Language", py::module_local())
      .def(py::init(&make_language))
      .def("numbers", &numbers_of);
  py::class_<WordDecoding>(module, "WordDecoding", py::module_local())
      .def(py::init(&make_problem))
      .def("decode", &decode);
  py::class_<Stream>(module, "WordStream", py::module_local())
      .def(py::init<const WordDecoding&>())
      .def("push", &Stream::push);
}

}  // namespace torchops
