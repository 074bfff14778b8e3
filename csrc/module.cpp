// The Python module. Importing it registers every op; it exposes build facts, the page pool,
// what routing and the fits need, test hooks, and what torchops.text needs.
#undef TORCH_TARGET_VERSION  // pybind11 needs no torch, yet torch 2.11's copy of it refuses this
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/fresh_memory.h"
#include "core/notes.h"
#include "core/python/plain_call.h"
#include "core/python/signals.h"
#include "core/rehearsal.h"
#include "cpu/isa.h"
#include "ops/conv3d/costs.h"
#include "ops/decode/python/bindings.h"
#include "ops/edit_distance/edit_counts.h"
#include "ops/lstm/costs.h"
#include "ops/upsample3d/upsample3d.h"
#include "pages/pages.h"

PYBIND11_MODULE(_C, module) {
  using namespace torchops;
  module.def("isa", &cpu::active_isa_name, "The instruction set that kernels run on.");
  module.def("isas", &cpu::supported_isa_names, "The sets that this CPU can run, best first.");
  module.def("set_isa", &cpu::set_isa, "Switches set. Never between a forward and its backward.");
  module.def("is_intel", [] { return cpu::hardware().is_intel; });
  module.def("has_bfloat16_tiles", [] { return cpu::active_narrow_units().bfloat16_tiles; });
  module.def("has_bfloat16_vectors", [] { return cpu::active_narrow_units().bfloat16_vectors; });
  module.def("want_notes", [](bool wanted) { notes::wanted = wanted; }, "See csrc/core/notes.h.");
  module.def("note", [](const std::string& words) { note(words); });
  module.def("take_notes", &notes::take);
  module.def("conv3d_costs",
             [](const NamedCosts& changes) { return update_costs(conv3d_costs, changes); });
  module.def("lstm_costs",
             [](const NamedCosts& changes) { return update_costs(lstm_costs, changes); });
  module.def("nearest_sources", &nearest_sources, "See csrc/ops/upsample3d/upsample3d.h.");
  module.def("keep_pages", &pages::keep, "See csrc/pages/pages.h.");
  module.def("release_pages", &pages::release);
  module.def("set_poison", &set_poison, "Fills fresh outputs and scratch with NaN.");
  module.def("begin_rehearsal", &cpu::Rehearsal::begin, "See csrc/core/rehearsal.h.");
  module.def("end_rehearsal", &cpu::Rehearsal::end);
  module.def("make_plain_call", &make_plain_call, "See csrc/core/python/plain_call.h.");
  watch_python_signals();
  bind_ngrams(module);
  bind_word_search(module);
  module.def("count_edits",
             [](const std::vector<int32_t>& hypothesis, const std::vector<int32_t>& reference) {
               return run_watched([&] { return count_edits(hypothesis, reference); });
             });
}
