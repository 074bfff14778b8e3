// A thread takes a strip of neurons through all the steps. The strip is as wide as the cache allows
// for its states, so that each step reads and writes long runs of memory.
#include "core/denormals.h"
#include "core/interrupt.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/vec.h"
#include "ops/lif/lif.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

using lif::Inputs, lif::State, lif::Step;

constexpr int64_t kStripVectors = 128, kSegment = 16, kStepsPerThread = 32 << 10;

template <class S>
class Strip {
 public:
  using T = Compute<S>;
  using States = State<Vec<T>>;

  Strip(const Inputs<S>& in, cpu::Range vectors)
      : in_(in),
        first_(vectors.begin * kLanes<T>),
        count_(std::min(vectors.end * kLanes<T>, in.neurons) - first_) {}

  void read(State<const T*> from, States* to) const {
    for_each_vector([&](int64_t v, int64_t at, int64_t lanes) {
      to[v] = {or_zero(from.voltage, at, lanes), or_zero(from.refractory, at, lanes)};
    });
  }
  void write(const States* from, State<T*> to) const {
    for_each_vector([&](int64_t v, int64_t at, int64_t lanes) {
      if (to.voltage) store_first(to.voltage + at, from[v].voltage, lanes);
      if (to.refractory) store_first(to.refractory + at, from[v].refractory, lanes);
    });
  }

  // Step t. `to` may be `from`, and `spikes` null.
  TORCHOPS_INLINE void advance(int64_t t, const States* from, States* to, S* spikes) const {
    const auto neuron = in_.neuron;
    check_interrupt_at(t);
    const S* current = in_.current.row(t);
    const S* ahead = in_.current.row(std::min(t + 1, in_.steps - 1));
    for_each_vector([=](int64_t v, int64_t at, int64_t lanes) __attribute__((always_inline)) {
      __builtin_prefetch(ahead + at);
      const Step step(neuron, from[v], load_first(current + at, lanes));
      to[v] = step.next();
      if (spikes) store_first(spikes + at, step.spike(), lanes);
    });
  }

  void reverse(int64_t t, const States* before, States* grads, lif::Series<S> grad_spikes,
               S* grad_current) const {
    const auto neuron = in_.neuron;
    const S *current = in_.current.row(t), *incoming = grad_spikes.row(t);
    const S* ahead = grad_spikes.row(std::max<int64_t>(t - 1, 0));
    for_each_vector([=](int64_t v, int64_t at, int64_t lanes) __attribute__((always_inline)) {
      if (ahead) __builtin_prefetch(ahead + at);
      const Step step(neuron, before[v], load_first(current + at, lanes));
      const Vec<T> grad = step.reverse(grads[v], or_zero(incoming, at, lanes));
      if (grad_current) store_first(grad_current + at, grad, lanes);
    });
  }

 private:
  template <class Element>
  TORCHOPS_INLINE static Vec<T> or_zero(const Element* row, int64_t at, int64_t lanes) {
    return row ? load_first(row + at, lanes) : Vec<T>{};
  }

  // Calls body(vector of the strip, its first neuron, how many it has).
  template <class Body>
  TORCHOPS_INLINE void for_each_vector(Body body) const {
    const int64_t first = first_, whole = count_ / kLanes<T>, rest = count_ % kLanes<T>;
    for (int64_t v = 0; v < whole; ++v) body(v, first + v * kLanes<T>, kLanes<T>);
    if (rest) body(whole, first + whole * kLanes<T>, rest);
  }

  const Inputs<S>& in_;
  int64_t first_, count_;
};

// Calls body(strip, row) for every strip, where row(i) is scratch for one state of the strip.
template <class S, class Body>
void for_each_strip(const Inputs<S>& in, int64_t rows, Body body) {
  const FlushDenormals flush;
  const int64_t vectors = ceil_div(in.neurons, kLanes<Compute<S>>);
  const int64_t threads =
      std::min(vectors, cpu::threads_for(in.steps * in.neurons, kStepsPerThread));
  const int64_t strips = round_up(ceil_div(vectors, kStripVectors), threads);
  const int64_t width = ceil_div(vectors, strips);
  cpu::parallel_for(strips, strips / threads, [&](int64_t begin, int64_t end) {
    const cpu::Buffer<typename Strip<S>::States> scratch(rows * width);
    for (int64_t strip = begin; strip < end; ++strip) {
      body(Strip<S>(in, cpu::split(vectors, strips, strip)),
           [&](int64_t i) { return scratch.data() + i * width; });
    }
  });
}

}  // namespace

template <class S>
void lif_forward(const lif::Forward<S>& pass) {
  const Inputs<S>& in = pass.in;
  for_each_strip(in, 1, [&](const Strip<S>& strip, auto row) {
    strip.read(in.first, row(0));
    for (int64_t t = 0; t < in.steps; ++t) {
      strip.advance(t, row(0), row(0), pass.spikes + t * in.neurons);
    }
    strip.write(row(0), pass.last);
  });
}

template <class S>
void lif_backward(const lif::Backward<S>& pass) {
  const Inputs<S>& in = pass.in;
  const int64_t last_segment = std::max<int64_t>(in.steps - 1, 0) / kSegment;
  for_each_strip(in, kSegment + last_segment + 1, [&](const Strip<S>& strip, auto row) {
    const auto grads = row(0);
    const auto before = [&](int64_t t) {  // rows within a segment serve every segment
      return row(t % kSegment ? t % kSegment : kSegment + t / kSegment);
    };
    strip.read(in.first, before(0));
    for (int64_t t = 0; t < last_segment * kSegment; ++t) {
      const auto start = before(round_up(t + 1, kSegment));
      strip.advance(t, t % kSegment ? start : before(t), start, nullptr);
    }
    strip.read(pass.grad_last, grads);
    for (int64_t first = last_segment * kSegment; first >= 0; first -= kSegment) {
      const int64_t last = std::min(first + kSegment, in.steps) - 1;
      for (int64_t t = first; t < last; ++t) strip.advance(t, before(t), before(t + 1), nullptr);
      for (int64_t t = last; t >= first; --t) {
        S* grad_current = pass.grad_current ? pass.grad_current + t * in.neurons : nullptr;
        strip.reverse(t, before(t), grads, pass.grad_spikes, grad_current);
      }
    }
    strip.write(grads, pass.grad_first);
  });
}

#define TORCHOPS_INSTANTIATE(S)                      \
  template void lif_forward(const lif::Forward<S>&); \
  template void lif_backward(const lif::Backward<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
