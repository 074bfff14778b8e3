// Both passes go through a row in blocks, and through a block in two loops: one chain through both
// nonlinearities is too long for the CPU to overlap with the next vector's.
#include "core/denormals.h"
#include "cpu/threads.h"
#include "ops/lstm_cell/lstm_cell.h"
#include "sequence/cpu/lstm_gates.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

constexpr int64_t kBlockUnits = 256, kUnitsPerThread = 8 << 10;

// Calls body(b, first, count) for each block of `count` units of row b.
template <class Body>
void for_each_block(int64_t batch, int64_t hidden, Body body) {
  if (batch == 0 || hidden == 0) return;
  const FlushDenormals flush;
  const int64_t per_row = ceil_div(hidden, kBlockUnits), blocks = batch * per_row;
  const int64_t threads = cpu::threads_for(batch * hidden, kUnitsPerThread);
  cpu::parallel_tasks(blocks, threads, [&](int64_t block) {
    const int64_t first = block % per_row * kBlockUnits;
    body(block / per_row, first, std::min(kBlockUnits, hidden - first));
  });
}

}  // namespace

template <class G, class S>
void cell_forward(const CellForward<G, S>& step, const uint8_t* live) {
  using T = Compute<S>;
  const int64_t hidden = step.in.hidden;
  for_each_block(step.in.batch, hidden, [&](int64_t b, int64_t first, int64_t count) {
    const G* z = step.in.gates.row(b) + first;
    const S* cell = step.in.cell.row(b) + first;
    S *h = step.h + b * hidden + first, *c = step.c + b * hidden + first;
    if (live && !live[b]) {
      std::fill_n(h, count, S{});
      std::copy_n(cell, count, c);
      return;
    }
    alignas(kVectorBytes) T o[kBlockUnits], next[kBlockUnits];
    for (int64_t unit = 0; unit < count; unit += kLanes<T>) {
      const Gates<T> gates = Gates<T>::read(z + unit, hidden, count - unit).activated();
      store(next + unit, gates.next_cell(load_first(cell + unit, count - unit)));
      store(o + unit, gates.o);
    }
    for (int64_t unit = 0; unit < count; unit += kLanes<T>) {
      store_first(c + unit, load(next + unit), count - unit);
      store_first(h + unit, load(o + unit) * tanh(load(next + unit)), count - unit);
    }
  });
}

template <class G, class S>
void cell_backward(const CellBackward<G, S>& step, const uint8_t* live) {
  using T = Compute<S>;
  const int64_t hidden = step.in.hidden;
  for_each_block(step.in.batch, hidden, [&](int64_t b, int64_t first, int64_t count) {
    const G* z = step.in.gates.row(b) + first;
    const S* cell = step.in.cell.row(b) + first;
    const S* grad_h = step.grad_h.data ? step.grad_h.row(b) + first : nullptr;
    const S* grad_c = step.grad_c.data ? step.grad_c.row(b) + first : nullptr;
    G* grad_z = step.grad_gates ? step.grad_gates + b * 4 * hidden + first : nullptr;
    S* grad_cell = step.grad_cell ? step.grad_cell + b * hidden + first : nullptr;
    const bool masked = live && !live[b];

    alignas(kVectorBytes) T activated[4 * kBlockUnits];
    for (int64_t unit = 0; !masked && unit < count; unit += kLanes<T>) {
      const Gates<T> gates = Gates<T>::read(z + unit, hidden, count - unit).activated();
      gates.write(activated + 4 * unit, kLanes<T>);
    }
    for (int64_t unit = 0; unit < count; unit += kLanes<T>) {
      const int64_t lanes = count - unit;
      StepGradient<T> found{};
      if (grad_c) found.dc = load_first(grad_c + unit, lanes);
      if (!masked) {
        found = differentiate_step(Gates<T>::read(activated + 4 * unit, kLanes<T>),
                                   load_first(cell + unit, lanes),
                                   grad_h ? load_first(grad_h + unit, lanes) : Vec<T>{}, found.dc);
      }
      if (grad_z) found.dz.write(grad_z + unit, hidden, lanes);
      if (grad_cell) store_first(grad_cell + unit, found.dc, lanes);
    }
  });
}

#define INSTANTIATE(G, S)                                               \
  template void cell_forward(const CellForward<G, S>&, const uint8_t*); \
  template void cell_backward(const CellBackward<G, S>&, const uint8_t*);
TORCHOPS_FOR_EACH_CELL_TYPE(INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
