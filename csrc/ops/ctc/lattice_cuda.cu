// The CTC lattice, with the states blank, label 0, blank, label 1, ..., blank:
//
//   row'[s] = p_t(class of s) * (row[s] + row[s - 1] + (row[s - 2] if that has another class))
//
// The backward recursion is the same with the frames and the moves reversed.
#include "cuda/reduce.cuh"
#include "ops/ctc/mass.cuh"

namespace torchops::cuda {
namespace {

constexpr int kSweepThreads = 512;
constexpr int64_t kPartialBytes = kWarpSize * sizeof(double);

struct States {
  const CtcLabel* labels;
  int64_t count, blank;
  int64_t first;  // among one frame's states of all sequences

  __device__ States(const CtcPlan& plan, int64_t b)
      : labels(plan.labels + plan.places[b].first_label),
        count(2 * plan.places[b].label_count + 1),
        blank(plan.blank),
        first(2 * plan.places[b].first_label + b) {}

  __device__ int64_t class_of(int64_t s) const { return s % 2 ? labels[s / 2].label : blank; }

  // What reaches state s from a row, moving up (1) or down (-1).
  template <class W>
  __device__ W arriving(const W* row, int64_t s, int move) const {
    const int64_t near = s - move, far = s - 2 * move;
    W paths = row[s];
    if (0 <= near && near < count) paths = either(paths, row[near]);
    if (0 <= far && far < count && class_of(far) != class_of(s)) paths = either(paths, row[far]);
    return paths;
  }
};

template <class S, class W>
__device__ W* stored_row(const CtcPlan& plan, const CtcLattice<S, W>& lattice, const States& states,
                         bool backward, int64_t t) {
  return lattice.rows + (backward * plan.frames + t) * plan.state_capacity() + states.first;
}

// A warp per frame finds softmax(x) = exp(x - shift) / sum; a NaN or +inf makes the sum NaN.
// Without normalising it looks only at the target's classes, to keep the exponents small.
template <class S>
__global__ void find_normalizers(const CtcPlan plan, const FrameArray<const S> scores,
                                 bool normalize, Compute<S>* normalizers) {
  using T = Compute<S>;
  for (const int64_t index : each_warp(plan.frames * plan.batch)) {
    const int64_t t = index / plan.batch, b = index % plan.batch;
    if (t >= plan.places[b].frames) continue;
    const States states(plan, b);
    const S* row = scores.row(t, b);
    const int64_t count = normalize ? plan.classes : states.count;
    const auto score = [&](int64_t i) -> T { return row[normalize ? i : states.class_of(i)]; };
    T shift = std::numeric_limits<T>::lowest(), sum = 0;
    for (const int64_t i : across_warp(count)) shift = fmax(shift, score(i));
    shift = warp_max(shift);
    for (const int64_t i : across_warp(count)) sum += exp(score(i) - shift);
    sum = warp_sum(sum);
    if (lane() > 0) continue;
    normalizers[2 * index] = shift;
    normalizers[2 * index + 1] = sum == 0 ? 1 : sum;  // no path crosses a frame of only -inf
  }
}

// A block per sequence and direction. Two rows take turns, in shared memory if they fit. The
// forward rows are stored with their frame's emission, and the backward ones without.
template <class S, class W>
__global__ void __launch_bounds__(kSweepThreads)
    sweep(const CtcPlan plan, const CtcLattice<S, W> lattice, int64_t shared_states) {
  using T = Compute<S>;
  const int directions = lattice.rows ? 2 : 1;
  for (const int64_t task : each_block(plan.batch * directions)) {
    const int64_t b = task / directions, frames = plan.places[b].frames;
    const bool backward = task % directions;
    const States states(plan, b);
    W* from = states.count <= shared_states
                  ? reinterpret_cast<W*>(shared_memory<char>() + kPartialBytes)
                  : lattice.fronts + 2 * (backward * plan.state_capacity() + states.first);
    W* to = from + states.count;
    for (const int64_t s : across_block(states.count)) {
      from[s] = step_with<W>(s == (backward ? states.count - 1 : 0) ? 0 : -kInfinity<T>, 0);
    }
    __syncthreads();

    for (int64_t step = 0; step < frames; ++step) {
      const int64_t t = backward ? frames - 1 - step : step;
      const T shift = lattice.normalizers[2 * (t * plan.batch + b)];
      for (const int64_t s : across_block(states.count)) {
        const int64_t c = states.class_of(s);
        const T score = lattice.scores.row(t, b)[c];
        const T direction = lattice.direction.data ? T(lattice.direction.row(t, b)[c]) : T(0);
        const W arrived = states.arriving(from, s, backward ? -1 : 1);
        const W emitted = then(arrived, step_with<W>(score - shift, direction));
        to[s] = emitted;
        if (lattice.rows)
          stored_row(plan, lattice, states, backward, t)[s] = backward ? arrived : emitted;
      }
      __syncthreads();
      W* const written = to;
      to = from;
      from = written;
    }
    if (backward) continue;

    const auto total = mass_of(states.arriving(from, states.count - 1, 1));
    double log_divisor = 0;
    for (const int64_t t : across_block(frames)) {
      const T* normalizer = lattice.normalizers + 2 * (t * plan.batch + b);
      log_divisor +=
          lattice.normalize || isnan(normalizer[1]) ? log(normalizer[1]) : -normalizer[0];
    }
    log_divisor = block_sum(log_divisor, shared_memory<double>());
    constexpr double kLn2 = std::numbers::ln2;
    const double log_total = log(static_cast<double>(total.mantissa)) + total.exponent * kLn2;
    if (threadIdx.x == 0) lattice.losses[b] = log_divisor - log_total;
  }
}

// A warp per frame multiplies the two sweeps, normalises by the frame's own sum, and adds up each
// class's states into the frame's record.
template <class S, class W>
__global__ void write_records(const CtcPlan plan, const CtcLattice<S, W> lattice) {
  using T = Compute<S>;
  using Wide = decltype(mass_of(W{}).mantissa);
  for (const int64_t index : each_warp(plan.frames * plan.batch)) {
    const int64_t t = index / plan.batch, b = index % plan.batch;
    const CtcPlace place = plan.places[b];
    if (t >= place.frames) continue;
    T* record = lattice.saved + place.first_record + t * place.record_size;
    if (const double loss = lattice.losses[b]; !isfinite(loss)) {
      for (const int64_t i : across_warp(place.record_size))
        record[i] = isnan(loss) ? T(loss) : T(0);
      continue;
    }
    const States states(plan, b);
    const W* alpha = stored_row(plan, lattice, states, false, t);
    const W* beta = stored_row(plan, lattice, states, true, t);
    const auto through = [&](int64_t s) { return then(alpha[s], beta[s]); };

    Wide unit = -kInfinity<Wide>, sum = 0, mean = 0;
    for (const int64_t s : across_warp(states.count))
      unit = fmax(unit, mass_of(through(s)).exponent);
    unit = warp_max(unit);
    for (const int64_t s : across_warp(states.count)) sum += in_units(mass_of(through(s)), unit);
    sum = warp_sum(sum);
    if constexpr (std::is_same_v<W, Expectation>) {
      for (const int64_t s : across_warp(states.count)) {
        mean += in_units(through(s).mass, unit) / sum * through(s).mean;
      }
      mean = warp_sum(mean);
    }
    const auto term = [&](int64_t s) {
      const W paths = through(s);
      Wide value = in_units(mass_of(paths), unit);
      if constexpr (std::is_same_v<W, Expectation>) value *= paths.mean - mean;
      return value;
    };

    T* posteriors = record + CtcSequence::kPosteriors;
    Wide blanks = 0;
    for (const int64_t i : across_warp(place.label_count + 1)) {
      blanks += term(2 * i);
      if (i == place.label_count || states.labels[i].slot == 0) continue;
      Wide same = 0;
      for (int64_t j = i; j < place.label_count; j = states.labels[j].next) same += term(2 * j + 1);
      posteriors[states.labels[i].slot] = static_cast<T>(same / sum);
    }
    blanks = warp_sum(blanks);
    if (lane() > 0) continue;
    posteriors[0] = static_cast<T>(blanks / sum);
    record[CtcSequence::kShift] = lattice.normalizers[2 * index];
    record[CtcSequence::kScale] = lattice.normalize ? 1 / lattice.normalizers[2 * index + 1] : 0;
  }
}

}  // namespace

template <class S>
void find_ctc_normalizers(const CtcPlan& plan, FrameArray<const S> scores, bool normalize,
                          Compute<S>* normalizers) {
  launch(plan.device, warp_per_item(plan.frames * plan.batch), find_normalizers<S>, plan, scores,
         normalize, normalizers);
}

template <class S, class W>
void solve_ctc(const CtcPlan& plan, const CtcLattice<S, W>& lattice) {
  find_ctc_normalizers(plan, lattice.scores, lattice.normalize, lattice.normalizers);

  constexpr int64_t kStateBytes = 2 * sizeof(W);
  const int64_t states = 2 * std::min(plan.width, plan.frames) + 1;  // of any target that fits
  const int64_t shared_states =
      std::min(states, (shared_memory_limit(plan.device) - kPartialBytes) / kStateBytes);
  const Grid sweeps{plan.batch * (lattice.rows ? 2 : 1),
                    static_cast<int>(std::min<int64_t>(round_up(states, kWarpSize), kSweepThreads)),
                    kPartialBytes + shared_states * kStateBytes};
  launch(plan.device, sweeps, sweep<S, W>, plan, lattice, shared_states);
  const Grid frames = warp_per_item(plan.frames * plan.batch);
  if (lattice.rows) launch(plan.device, frames, write_records<S, W>, plan, lattice);
}

#define TORCHOPS_INSTANTIATE(S)                                                               \
  template void find_ctc_normalizers(const CtcPlan&, FrameArray<const S>, bool, Compute<S>*); \
  template void solve_ctc(const CtcPlan&, const CtcLattice<S, Mass<Compute<S>>>&);            \
  template void solve_ctc(const CtcPlan&, const CtcLattice<S, Expectation>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::cuda
