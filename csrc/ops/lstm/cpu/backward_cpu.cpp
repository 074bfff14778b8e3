// The LSTM's backward pass. With d for a gradient, each step is
//
//   dh += d output            dm = dh weight_hr         dc += d cells
//   dz, dc as in lstm_gates.h      dh = dz weight_hh, times dropout's factors
//
// and each chunk's dz then gives its part of the weights' and the input's gradients.
#include <optional>
#include <thread>

#include "core/denormals.h"
#include "core/interrupt.h"
#include "ops/lstm/cpu/gain.h"
#include "ops/lstm/cpu/passes.h"
#include "sequence/cpu/lstm_gates.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// The depth of each product that adds to a weight's gradient. Gradients that outgrow the cache are
// visited half as often.
int64_t chunk_rows(const LstmSizes& sizes) {
  return sizes.hidden * sizes.output < 1 << 16 ? 256 : 512;
}

// Sums two directions' gradients into a shared input's. The first to reach a frame copies and the
// second adds; as a + b = b + a, their order leaves no trace.
class FrameSums {
 public:
  explicit FrameSums(int64_t frames) : states_(frames) {}

  template <class T>
  void contribute(int64_t frame, const T* source, int64_t width, T* target) {
    State seen = kUntouched;
    if (states_.empty() || states_[frame].compare_exchange_strong(seen, kCopying)) {
      copy_columns(source, {0, width}, target);
      if (!states_.empty()) states_[frame].store(kCopied, std::memory_order_release);
      return;
    }
    while (states_[frame].load(std::memory_order_acquire) != kCopied) std::this_thread::yield();
    add_columns(source, {0, width}, target);
  }

 private:
  enum State : uint8_t { kUntouched, kCopying, kCopied };
  std::vector<std::atomic<State>> states_;  // empty when the input is not shared
};

template <class T>
class BackwardPass {
  static constexpr int64_t kWidth = kPanelWidth<T>;

 public:
  BackwardPass(const LstmSizes& sizes, const LstmSchedule& schedule, const LstmBackward<T>& problem,
               T gain)
      : sizes_(sizes),
        schedule_(schedule),
        reverse_(problem.reverse),
        gain_(gain),
        places_{sizes, schedule, problem.reverse},
        form_(packed_form<T>(sizes)),
        in_(problem.in),
        dropout_(problem.dropout),
        grad_out_(problem.grad_out),
        grad_in_(problem.grad_in),
        saved_{sizes, schedule, problem.saved},
        gate_count_(4 * sizes.hidden),
        capacity_(chunk_capacity(sizes, schedule, chunk_rows(sizes))),
        c_stride_(sizes.padded_hidden()),
        h_stride_(sizes.padded_output()),
        dz_stride_(4 * c_stride_ + 16),  // off a power of two, so rows fall in different cache sets
        projects_input_(in_.weight_ih && grad_in_.input.data),
        weight_ih_(form_, {in_.weight_ih, sizes.input}, projects_input_ ? gate_count_ : 0,
                   sizes.input),
        weight_hh_(form_, {in_.weight_hh, sizes.output}, gate_count_, sizes.output),
        weight_hr_(form_, {in_.weight_hr, sizes.hidden}, in_.weight_hr ? sizes.output : 0,
                   sizes.hidden),
        packed_(Weight<T>::allocate(std::array{&weight_ih_, &weight_hh_, &weight_hr_})),
        dh_(sizes.batch * h_stride_),
        dc_(sizes.batch * c_stride_),
        dm_(in_.weight_hr ? sizes.batch * c_stride_ : 0),
        dz_(capacity_ * dz_stride_),
        x_rows_(grad_in_.weight_ih ? capacity_ * sizes.input : 0),
        dx_rows_(projects_input_ ? capacity_ * sizes.input : 0),
        m_rows_(grad_in_.weight_hr ? capacity_ * c_stride_ : 0),
        dh_rows_(grad_in_.weight_hr ? capacity_ * h_stride_ : 0) {}

  void prepare(Share share, bool owns_input) {
    for (Weight<T>* weight : {&weight_ih_, &weight_hh_, &weight_hr_}) {
      weight->pack(share.of(weight->panel_count()));
    }
    const auto clear = [&](T* grad, int64_t size) {
      if (grad) copy_columns<T>(nullptr, share.of(size), grad);
    };
    clear(grad_in_.bias, gate_count_);
    if (schedule_.rows() == 0) {  // or else the first chunk writes them
      clear(grad_in_.weight_ih, gate_count_ * sizes_.input);
      clear(grad_in_.weight_hh, gate_count_ * sizes_.output);
      clear(grad_in_.weight_hr, sizes_.output * sizes_.hidden);
    }
    if (owns_input && !sizes_.packed_input) {
      zero_padding(sizes_, schedule_, grad_in_.input, sizes_.input, share);
    }

    const cpu::Range ranks = share.of(sizes_.batch);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      const auto start = [&](const T* grad, int64_t width, T* row, int64_t stride) {
        copy_columns<T>(nullptr, {0, stride}, row);
        if (grad) add_columns(grad + schedule_.sequence(rank) * width, {0, width}, row, gain_);
      };
      start(grad_out_.h_n, sizes_.output, dh(rank), h_stride_);
      start(grad_out_.c_n, sizes_.hidden, dc(rank), c_stride_);
    }
  }

  // `row` is rank 0's row within the chunk, here and in the next two.
  void receive(int64_t step, int64_t row, cpu::Range ranks, Share slice) {
    const cpu::Range columns =
        columns_of(slice.of(weight_hh_.panel_count()), kWidth, sizes_.output);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      if (grad_out_.output.data)
        add_columns(places_.result(grad_out_.output, step, rank), columns, dh(rank), gain_);
      if (grad_in_.weight_hr) copy_columns(dh(rank), columns, &dh_rows_[(row + rank) * h_stride_]);
      if (grad_in_.weight_ih && slice.index == 0) {
        copy_columns(places_.input(in_.input, step, rank), {0, sizes_.input},
                     &x_rows_[(row + rank) * sizes_.input]);
      }
    }
  }

  void differentiate_gates(int64_t step, int64_t row, cpu::Range ranks, Share slice) {
    const cpu::Range panels = slice.of(weight_hr_.panel_count());
    const cpu::Range units = columns_of(panels, kWidth, sizes_.hidden);
    if (in_.weight_hr) {
      T* dm = &dm_[ranks.begin * c_stride_];
      weight_hr_.multiply(ranks.size(), {dh(ranks.begin), h_stride_}, panels, step,
                          {dm, c_stride_});
    }
    for (int64_t rank = ranks.begin; grad_out_.cells.data && rank < ranks.end; ++rank) {
      add_columns(places_.result(grad_out_.cells, step, rank), units, dc(rank), gain_);
    }
    for (int64_t unit = units.begin; unit < units.end; unit += kLanes<T>) {
      differentiate_group(step, row, ranks, unit);
    }
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      if (schedule_.resets(step, rank, reverse_)) copy_columns<T>(nullptr, units, dc(rank));
    }
  }

  void propagate(int64_t step, int64_t row, cpu::Range ranks, Share slice) {
    const cpu::Range panels = slice.of(weight_hh_.panel_count());
    weight_hh_.multiply(ranks.size(), dz().from(row + ranks.begin, 0), panels, step,
                        {dh(ranks.begin), h_stride_});
    const cpu::Range columns = columns_of(panels, kWidth, sizes_.output);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      if (schedule_.resets(step, rank, reverse_)) {
        copy_columns<T>(nullptr, columns, dh(rank));
      } else if (dropout_) {
        scale_columns(dropout_ + schedule_.sequence(rank) * sizes_.output, columns, dh(rank));
      }
    }
  }

  void add_weight_gradients(cpu::Range steps, Share share) {
    const int64_t rows = rows_of(schedule_, steps).size();
    add_products(steps, share.of(gate_count_), dz(),
                 {{grad_in_.weight_hh, {saved_.incoming_h(steps.begin), h_stride_}, sizes_.output},
                  {grad_in_.weight_ih, {x_rows_.data(), sizes_.input}, sizes_.input}});
    add_products(steps, share.of(sizes_.output), {dh_rows_.data(), h_stride_},
                 {{grad_in_.weight_hr, {m_rows_.data(), c_stride_}, sizes_.hidden}});
    if (!grad_in_.bias) return;
    // A row of ones times dz, which has the room past its last column that a whole panel needs.
    const T one = 1;
    const auto [first, last] = share.of(ceil_div(gate_count_, kWidth));
    for (int64_t column = first * kWidth; column < last * kWidth; column += kWidth) {
      Tile<T, 1, kPanelVectors> sums;
      sums.add_product({&one, 0, 0}, &dz()(0, column), dz_stride_, rows);
      T total[kWidth];
      sums.for_each([&](int, int vector, Vec<T> sum) { store(total + vector * kLanes<T>, sum); });
      add_columns(total, {0, std::min(kWidth, gate_count_ - column)}, grad_in_.bias + column);
    }
  }

  void add_input_gradient(cpu::Range steps, Share share, FrameSums& sums) {
    if (!grad_in_.input.data) return;
    const int64_t first = schedule_.first_row(steps.begin), width = sizes_.input;
    const cpu::Range rows = share.of(rows_of(schedule_, steps));
    MatrixView<const T> dx = dz();
    if (projects_input_) {
      weight_ih_.multiply(rows.size(), dz().from(rows.begin - first, 0),
                          {0, weight_ih_.panel_count()}, 0,
                          {dx_rows_.data() + (rows.begin - first) * width, width});
      dx = {dx_rows_.data(), width};
    }
    schedule_.for_each_row(steps, rows, [&](int64_t row, int64_t step, int64_t rank) {
      sums.contribute(schedule_.place(step, rank, reverse_), &dx(row - first, 0), width,
                      places_.input(grad_in_.input, step, rank));
    });
  }

  void write_state_gradients() const {
    for (int64_t rank = 0; rank < sizes_.batch; ++rank) {
      const int64_t b = schedule_.sequence(rank);
      if (grad_in_.h0) copy_columns(dh(rank), {0, sizes_.output}, grad_in_.h0 + b * sizes_.output);
      if (grad_in_.c0) copy_columns(dc(rank), {0, sizes_.hidden}, grad_in_.c0 + b * sizes_.hidden);
    }
  }

 private:
  T* dh(int64_t rank) const { return dh_.data() + rank * h_stride_; }
  T* dc(int64_t rank) const { return dc_.data() + rank * c_stride_; }
  MatrixView<const T> dz() const { return {dz_.data(), dz_stride_}; }

  // What a weight multiplied in each row of a chunk.
  struct Factor {
    T* grad;
    MatrixView<const T> rows;
    int64_t width;
  };

  // grad += left^T rows for each wanted gradient, on some of its own rows.
  void add_products(cpu::Range steps, cpu::Range own, MatrixView<const T> left,
                    std::initializer_list<Factor> factors) const {
    const bool is_first = steps.end == schedule_.steps();
    std::optional<Weight<T>> packed[2];
    Weight<T>* weights[2] = {};
    std::vector<typename Weight<T>::Product> products;
    for (const auto& [grad, rows, width] : factors) {
      if (!grad || own.size() == 0) continue;
      auto& weight =
          packed[products.size()].emplace(form_, rows, rows_of(schedule_, steps).size(), width);
      weights[products.size()] = &weight;
      T* target = grad + own.begin * width;
      products.push_back({weight, {target, width, is_first ? nullptr : target, width}});
    }
    const cpu::Buffer<T> room = Weight<T>::allocate(weights);
    for (Weight<T>* weight : weights) {
      if (weight) weight->pack({0, weight->panel_count()});
    }
    Weight<T>::multiply_transposed(left.from(0, own.begin), own.size(), products);
  }

  void differentiate_group(int64_t step, int64_t row, cpu::Range ranks, int64_t unit) const {
    constexpr int kStep = kLanes<T>;
    const int64_t hidden = sizes_.hidden, lanes = hidden - unit;
    const int64_t stride = c_stride_, dz_stride = dz_stride_;
    const T* record = saved_.record(step, unit / kStep, ranks.begin);
    const T* dm_column = (in_.weight_hr ? dm_ : dh_).data() + unit;
    T* dc_column = dc_.data() + unit;
    T* dz_column = dz_.data() + row * dz_stride + unit;
    T* m_column = grad_in_.weight_hr ? m_rows_.data() + row * stride + unit : nullptr;
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank, record += 5 * kStep) {
      const auto [dz, dc, m] = differentiate_step(
          Gates<T>::read(record, kStep), load(record + 4 * kStep),
          load_first(dm_column + rank * stride, lanes), load(dc_column + rank * stride));
      dz.write(dz_column + rank * dz_stride, hidden, lanes);
      store(dc_column + rank * stride, dc);
      if (m_column) store(m_column + rank * stride, m);
    }
  }

  const LstmSizes& sizes_;
  const LstmSchedule& schedule_;
  bool reverse_;
  T gain_;  // of the incoming gradients
  Places places_;
  Form form_;
  LstmOperands<const T> in_;
  const T* dropout_;
  LstmResults<const T> grad_out_;
  LstmOperands<T> grad_in_;
  SavedRows<const T> saved_;
  int64_t gate_count_, capacity_, c_stride_, h_stride_, dz_stride_;
  bool projects_input_;
  Weight<T> weight_ih_, weight_hh_, weight_hr_;
  cpu::Buffer<T> packed_;
  cpu::Buffer<T> dh_, dc_, dm_;                              // by rank
  cpu::Buffer<T> dz_, x_rows_, dx_rows_, m_rows_, dh_rows_;  // by row of one chunk
};

template <class T>
void run_backward(const LstmSizes& sizes, const LstmSchedule& schedule,
                  const std::array<LstmBackward<T>, 2>& directions, T gain) {
  const FlushDenormals flush;
  std::optional<BackwardPass<T>> passes[2];
  for (int d = 0; d < sizes.directions; ++d)
    passes[d].emplace(sizes, schedule, directions[d], gain);
  const T* grad_input = directions[0].grad_in.input.data;
  const bool shared = grad_input && grad_input == directions[1].grad_in.input.data;
  FrameSums sums(shared ? schedule.rows() : 0);

  // Without a projection a slice's gates need only its own columns of dh, so two stages merge.
  const int stages = directions[0].in.weight_hr ? 3 : 2;
  const std::vector<cpu::Range> chunks = schedule.chunks(chunk_rows(sizes));
  const Team<T> whole(sizes, schedule, Form::kPacked, /*is_forward=*/false);
  whole.note_plan(packed_form<T>(sizes));
  whole.launch([&](const Team<T>& team) {
    team.share_out([&](int d, Share share) { passes[d]->prepare(share, d == 0 || !shared); });
    for (auto chunk = chunks.rbegin(); chunk != chunks.rend(); ++chunk) {
      check_interrupt();
      const cpu::Range steps = *chunk;
      team.run_steps(steps, /*backwards=*/true, stages,
                     [&](int d, int64_t step, int stage, cpu::Range ranks, Share slice) {
                       const int64_t row =
                           schedule.first_row(step) - schedule.first_row(steps.begin);
                       if (stage == 0) passes[d]->receive(step, row, ranks, slice);
                       if (stage == stages - 2)
                         passes[d]->differentiate_gates(step, row, ranks, slice);
                       if (stage == stages - 1) passes[d]->propagate(step, row, ranks, slice);
                     });
      team.share_out([&](int d, Share share) {
        passes[d]->add_weight_gradients(steps, share);
        passes[d]->add_input_gradient(steps, share, sums);
      });
    }
  });
  for (int d = 0; d < sizes.directions; ++d) passes[d]->write_state_gradients();
}

}  // namespace

template <class T>
void lstm_backward(const LstmSizes& sizes, const LstmSchedule& schedule,
                   const std::array<LstmBackward<T>, 2>& directions) {
  const std::span<const LstmBackward<T>> used(directions.data(), sizes.directions);
  const bool amplifies = is_faint(sizes, schedule, used);
  run_backward(sizes, schedule, directions, amplifies ? kGain<T> : 1);
  if (amplifies) undo_gain(sizes, schedule, used);
}

template void lstm_backward(const LstmSizes&, const LstmSchedule&,
                            const std::array<LstmBackward<float>, 2>&);
template void lstm_backward(const LstmSizes&, const LstmSchedule&,
                            const std::array<LstmBackward<double>, 2>&);

}  // namespace torchops::TORCHOPS_TARGET
