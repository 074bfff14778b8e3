// The LSTM's forward pass. A panel of the weights holds the i, f, g and o of one
// group of units, and a panel's product goes straight through the gates while it is in L1.
#include <optional>

#include "core/denormals.h"
#include "core/interrupt.h"
#include "ops/lstm/cpu/passes.h"
#include "sequence/cpu/lstm_gates.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

static_assert(kPanelVectors == 4, "a panel holds the four gates");

constexpr int64_t kChunkRowsPerThread = 48, kFewestRowsPerThread = 12;

template <class T>
int64_t chunk_rows(const Team<T>& team) {
  return kChunkRowsPerThread * std::max<int64_t>(team.per_direction(), 2);
}

// How a direction's threads share the input's term of a chunk.
enum class Projection {
  kInSlices,  // each for its own units as it starts on the steps, so it reads only its weights
  kByRows,
  kByGroups,  // where rows are too few to pay for streaming all the weights
};

template <class T>
Projection projection_of(const LstmSchedule& schedule, const Team<T>& team, cpu::Range steps) {
  if (team.division_at(steps.begin).slices == team.per_direction()) return Projection::kInSlices;
  const bool has_rows =
      rows_of(schedule, steps).size() >= kFewestRowsPerThread * team.per_direction();
  return has_rows ? Projection::kByRows : Projection::kByGroups;
}

// Packing costs the same for each weight, while in place each sum ends by adding its lanes. So the
// deeper the sums, the more rows it takes to repay packing.
template <class T>
Form forward_form(const LstmSizes& sizes, const LstmSchedule& schedule, bool projects_input) {
  const int64_t depth = projects_input ? (sizes.input + sizes.output) / 2 : sizes.output;
  const Form packed = packed_form<T>(sizes);
  const int64_t most_rows = std::min<double>(
      std::max<double>(depth / lstm_costs.depth_per_row, lstm_costs.fewest_rows),
      packed == Form::kPaired ? lstm_costs.most_rows_if_paired : lstm_costs.most_rows);
  return schedule.rows() <= most_rows ? Form::kInPlace : packed;
}

// Calls body(array), typed as that is stored.
template <class T, class Body>
void as_stored(FrameArray<T> array, Storage storage, Body body) {
  dispatch_storage<std::remove_const_t<T>>(storage, [&]<class S>() {
    using Element = std::conditional_t<std::is_const_v<T>, const S, S>;
    const auto [data, frame_stride, sequence_stride] = array;
    body(FrameArray<Element>{reinterpret_cast<Element*>(data), frame_stride, sequence_stride});
  });
}

// Whether a recurrent weight is best packed as it is used, which each shard would do for itself.
template <class T>
bool is_used_once(const LstmSchedule& schedule, const Team<T>& team) {
  return schedule.steps() == 1 && team.division_at(0).shards <= 2;
}

template <class T>
class ForwardPass {
  static constexpr int64_t kWidth = kPanelWidth<T>;

 public:
  ForwardPass(const LstmSizes& sizes, const LstmSchedule& schedule, const LstmForward<T>& problem,
              Form form, const Team<T>& team)
      : sizes_(sizes),
        schedule_(schedule),
        reverse_(problem.reverse),
        places_{sizes, schedule, problem.reverse},
        in_(problem.in),
        dropout_(problem.dropout),
        out_(problem.out),
        input_storage_(problem.input),
        output_storage_(problem.output),
        saved_{sizes, schedule, problem.saved},
        groups_(ceil_div(sizes.hidden, kLanes<T>)),
        capacity_(chunk_capacity(sizes, schedule, chunk_rows(team))),
        c_stride_(sizes.padded_hidden()),
        h_stride_(sizes.padded_output()),
        weight_ih_(form, {in_.weight_ih, problem.weights}, sizes.input, gate_rows(),
                   schedule.rows() == capacity_ &&
                       projection_of(schedule, team, {0, schedule.steps()}) != Projection::kByRows),
        weight_hh_(form, {in_.weight_hh, problem.weights}, sizes.output, gate_rows(),
                   is_used_once(schedule, team)),
        weight_hr_(form, {in_.weight_hr, problem.weights}, sizes.hidden,
                   {kWidth, kLanes<T>, sizes.output, false}, is_used_once(schedule, team)),
        bias_(in_.bias ? groups_ * kWidth : 0),
        inputs_(in_.weight_ih ? capacity_ * sizes.input : 0),
        gates_(groups_ * capacity_ * kWidth),
        c_(sizes.batch * c_stride_),
        m_(sizes.batch * c_stride_),
        projected_(in_.weight_hr ? sizes.batch * h_stride_ : 0),
        h_ring_(saved_.data ? 0 : 2 * sizes.batch * h_stride_) {}

  std::array<Weight<T>*, 3> weights() { return {&weight_ih_, &weight_hh_, &weight_hr_}; }

  void prepare(Share share) {
    const cpu::Range groups = share.of(groups_);
    weight_ih_.pack(groups);
    weight_hh_.pack(groups);
    weight_hr_.pack(share.of(weight_hr_.panel_count()));
    for (int64_t group = groups.begin; in_.bias && group < groups.end; ++group) {
      interleave_gates(in_.bias, group, bias_.data() + group * kWidth);
    }
    if (!sizes_.packed_results) {
      as_stored(out_.output, output_storage_, [&](auto output) {
        zero_padding(sizes_, schedule_, output, sizes_.output, share);
      });
      zero_padding(sizes_, schedule_, out_.cells, sizes_.hidden, share);
    }

    const cpu::Range ranks = share.of(sizes_.batch), units{0, sizes_.hidden};
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      const int64_t b = schedule_.sequence(rank);
      copy_columns<T>(nullptr, {0, c_stride_}, c(rank));
      if (in_.c0) copy_columns(in_.c0 + b * sizes_.hidden, units, c(rank));
      hand_on_c(0, rank, units);
      hand_on_h(0, rank, in_.h0 ? in_.h0 + b * sizes_.output : nullptr, {0, sizes_.output});
    }
  }

  // These two fill the chunk's gates with the input's term.
  void gather_inputs(cpu::Range steps, Share share) {
    const int64_t first = schedule_.first_row(steps.begin), width = sizes_.input;
    const cpu::Range rows = share.of(rows_of(schedule_, steps));
    schedule_.for_each_row(steps, rows, [&](int64_t row, int64_t step, int64_t rank) {
      if (in_.weight_ih) {
        return as_stored(in_.input, input_storage_, [&](auto input) {
          copy_columns(places_.input(input, step, rank), {0, width},
                       &inputs_[(row - first) * width]);
        });
      }
      const T* x = places_.input(in_.input, step, rank);
      for (int64_t group = 0; group < groups_; ++group) {
        interleave_gates(x, group, gates(group, row - first));
      }
    });
  }

  void project_inputs(cpu::Range steps, Share of_rows, Share of_groups) {
    if (!in_.weight_ih) return;
    const cpu::Range rows = of_rows.of(rows_of(schedule_, steps).size());
    const auto target_of = [&](int64_t group) {
      const T* bias = in_.bias ? bias_.data() + group * kWidth : nullptr;
      return ProductTarget<T>{gates(group, rows.begin), kWidth, bias, 0};
    };
    weight_ih_.multiply(rows.size(), {inputs_.data() + rows.begin * sizes_.input, sizes_.input},
                        of_groups.of(groups_), 0, target_of, [](int64_t, cpu::Range) {});
  }

  void update_cells(int64_t chunk_step, int64_t step, cpu::Range ranks, Share slice) {
    const cpu::Range groups = slice.of(groups_);
    const int64_t first = schedule_.first_row(step) - schedule_.first_row(chunk_step);
    weight_hh_.multiply(
        ranks.size(), {incoming_h(step) + ranks.begin * h_stride_, h_stride_}, groups, step,
        [&](int64_t group) {
          return ProductTarget<T>::accumulating(gates(group, first + ranks.begin), kWidth);
        },
        [&](int64_t group, cpu::Range rows) {
          const int64_t rank = ranks.begin + rows.begin, unit = group * kLanes<T>;
          apply_gates(gates(group, first + rank), rows.size(), c(rank) + unit, m(rank) + unit,
                      saved_.data ? saved_.record(step, group, rank) : nullptr);
        });
    const cpu::Range units = columns_of(groups, kLanes<T>, sizes_.hidden);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      if (out_.cells.data) copy_columns(c(rank), units, places_.result(out_.cells, step, rank));
      hand_on_c(step + 1, rank, units);
      if (!in_.weight_hr) emit(step, rank, m(rank), units);
    }
  }

  void project_outputs(int64_t step, cpu::Range ranks, Share slice) {
    const cpu::Range panels = slice.of(weight_hr_.panel_count());
    weight_hr_.multiply(ranks.size(), {m(ranks.begin), c_stride_}, panels, step,
                        {projected_.data() + ranks.begin * h_stride_, h_stride_});
    const cpu::Range columns = columns_of(panels, kWidth, sizes_.output);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      emit(step, rank, projected_.data() + rank * h_stride_, columns);
    }
  }

 private:
  T* gates(int64_t group, int64_t row) const {
    return gates_.data() + (group * capacity_ + row) * kWidth;
  }
  T* c(int64_t rank) const { return c_.data() + rank * c_stride_; }
  T* m(int64_t rank) const { return m_.data() + rank * c_stride_; }
  T* incoming_h(int64_t step) const {
    if (saved_.data) return saved_.incoming_h(step);
    return h_ring_.data() + step % 2 * sizes_.batch * h_stride_;
  }
  PanelRows gate_rows() const { return {kLanes<T>, sizes_.hidden, sizes_.hidden, true}; }

  void interleave_gates(const T* row, int64_t group, T* target) const {
    const int64_t unit = group * kLanes<T>, hidden = sizes_.hidden;
    for (int gate = 0; gate < 4; ++gate) {
      store(target + gate * kLanes<T>, load_first(row + gate * hidden + unit, hidden - unit));
    }
  }

  // Two loops, because one chain through both nonlinearities is too long for the CPU to overlap.
  void apply_gates(const T* sums, int64_t count, T* c, T* m, T* records) const {
    constexpr int kStep = kLanes<T>;
    const int64_t stride = c_stride_;
    for (int64_t row = 0; row < count; ++row, sums += kWidth) {
      const Gates<T> gates = Gates<T>::read(sums, kStep).activated();
      const Vec<T> incoming = load(c + row * stride);
      store(c + row * stride, gates.next_cell(incoming));
      store(m + row * stride, gates.o);
      if (records) {
        gates.write(records, kStep);
        store(records + 4 * kStep, incoming);
        records += 5 * kStep;
      }
    }
    for (int64_t at = 0; at < count * stride; at += stride) {
      store(m + at, load(m + at) * tanh(load(c + at)));
    }
  }

  void emit(int64_t step, int64_t rank, const T* h, cpu::Range columns) const {
    as_stored(out_.output, output_storage_,
              [&](auto output) { copy_columns(h, columns, places_.result(output, step, rank)); });
    hand_on_h(step + 1, rank, h, columns);
  }

  // The state goes on to `step`, unless that resets it, or is final if the sequence has ended.
  void hand_on_h(int64_t step, int64_t rank, const T* h, cpu::Range columns) const {
    const int64_t own = schedule_.sequence(rank) * sizes_.output;
    if (rank >= schedule_.alive(step)) return copy_columns(h, columns, out_.h_n + own);
    T* incoming = incoming_h(step) + rank * h_stride_;
    copy_columns(schedule_.resets(step, rank, reverse_) ? nullptr : h, columns, incoming);
    if (dropout_) scale_columns(dropout_ + own, columns, incoming);
  }

  void hand_on_c(int64_t step, int64_t rank, cpu::Range units) const {
    if (rank >= schedule_.alive(step)) {
      copy_columns(c(rank), units, out_.c_n + schedule_.sequence(rank) * sizes_.hidden);
    } else if (schedule_.resets(step, rank, reverse_)) {
      copy_columns<T>(nullptr, units, c(rank));
    }
  }

  const LstmSizes& sizes_;
  const LstmSchedule& schedule_;
  bool reverse_;
  Places places_;
  LstmOperands<const T> in_;
  const T* dropout_;
  LstmResults<T> out_;
  Storage input_storage_, output_storage_;
  SavedRows<T> saved_;
  int64_t groups_, capacity_, c_stride_, h_stride_;
  Weight<T> weight_ih_, weight_hh_, weight_hr_;
  cpu::Buffer<T> bias_;
  cpu::Buffer<T> inputs_, gates_;     // of one chunk; the gates by group, then row
  cpu::Buffer<T> c_, m_, projected_;  // by rank
  cpu::Buffer<T> h_ring_;             // two steps' incoming h, when nothing is saved
};

}  // namespace

template <class T>
void lstm_forward(const LstmSizes& sizes, const LstmSchedule& schedule,
                  const std::array<LstmForward<T>, 2>& directions) {
  const FlushDenormals flush;
  const Form form = forward_form<T>(sizes, schedule, directions[0].in.weight_ih);
  const Team<T> whole(sizes, schedule, form, /*is_forward=*/true);
  whole.note_plan(form);
  constexpr Share kAll{0, 1};
  std::optional<ForwardPass<T>> passes[2];
  std::array<Weight<T>*, 6> weights{};
  for (int d = 0; d < sizes.directions; ++d) {
    std::ranges::copy(passes[d].emplace(sizes, schedule, directions[d], form, whole).weights(),
                      &weights[3 * d]);
  }
  const cpu::Buffer<T> packed = Weight<T>::allocate(weights);
  whole.launch([&](const Team<T>& team) {
    // In place there are few rows and nothing to pack, so threads meet only for the steps.
    if (form == Form::kInPlace) {
      team.for_each_direction([&](int d) { passes[d]->prepare(kAll); });
    } else {
      team.share_out([&](int d, Share share) { passes[d]->prepare(share); });
    }
    for (const cpu::Range steps : schedule.chunks(chunk_rows(team))) {
      check_interrupt();
      const Projection projection = projection_of(schedule, team, steps);
      if (form == Form::kInPlace) {
        team.for_each_direction([&](int d) { passes[d]->gather_inputs(steps, kAll); });
      } else {
        team.share_out([&](int d, Share share) {
          passes[d]->gather_inputs(steps, share);
          if (projection == Projection::kByRows) passes[d]->project_inputs(steps, share, kAll);
        });
      }
      if (projection == Projection::kByGroups) {
        team.share_out([&](int d, Share share) { passes[d]->project_inputs(steps, kAll, share); });
      }
      team.run_steps(
          steps, /*backwards=*/false, directions[0].in.weight_hr ? 2 : 1,
          [&](int d, int64_t step, int stage, cpu::Range ranks, Share slice) {
            if (projection == Projection::kInSlices && step == steps.begin && stage == 0) {
              passes[d]->project_inputs(steps, kAll, slice);
            }
            if (stage == 0) passes[d]->update_cells(steps.begin, step, ranks, slice);
            if (stage == 1) passes[d]->project_outputs(step, ranks, slice);
          });
    }
  });
}

template void lstm_forward(const LstmSizes&, const LstmSchedule&,
                           const std::array<LstmForward<float>, 2>&);
template void lstm_forward(const LstmSizes&, const LstmSchedule&,
                           const std::array<LstmForward<double>, 2>&);

}  // namespace torchops::TORCHOPS_TARGET
