// The Python module. Importing it registers every op; it exposes build facts, the page pool,
// test hooks, and what torchops.text needs.
#undef TORCH_TARGET_VERSION  // pybind11 needs no torch, yet torch 2.11's copy of it refuses this
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/fresh_memory.h"
#include "core/rehearsal.h"
#include "cpu/isa.h"
#include "ops/decode/python/bindings.h"
#include "ops/edit_distance/edit_counts.h"
#include "ops/lstm/bfloat16_unit.h"
#include "pages/pages.h"

PYBIND11_MODULE(_C, module) {
  using namespace torchops;
  module.def("isa", &cpu::active_isa_name, "The instruction set that kernels run on.");
  module.def("isas", &cpu::supported_isa_names, "The sets that this CPU can run, best first.");
  module.def("set_isa", &cpu::set_isa, "Switches set. Never between a forward and its backward.");
  module.def("is_intel", &cpu::is_intel, "Whether Intel made this CPU.");
  module.def(
      "has_bfloat16_tiles", [] { return bfloat16_unit() == BFloat16Unit::kTiles; },
      "Whether this CPU has AMX.");
  module.def("keep_pages", &pages::keep, "See csrc/pages/pages.h.");
  module.def("release_pages", &pages::release);
  module.def("set_poison", &set_poison, "Fills fresh outputs and scratch with NaN.");
  module.def("begin_rehearsal", &cpu::Rehearsal::begin, "See csrc/core/rehearsal.h.");
  module.def("end_rehearsal", [] {
    pybind11::list loops;
    for (const auto& [shares, queued] : cpu::Rehearsal::end())
      loops.append(pybind11::make_tuple(shares, queued));
    return loops;
  });
  bind_word_search(module);
  module.def(
      "count_edits",
      [](const std::vector<int32_t>& hypothesis, const std::vector<int32_t>& reference) {
        return count_edits(hypothesis, reference);
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}
