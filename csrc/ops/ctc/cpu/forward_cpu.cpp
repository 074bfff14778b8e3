// The CTC loss: one pass over the scores, then the lattice on each sequence's own few classes.
#include <optional>
#include <span>

#include "core/denormals.h"
#include "cpu/uneven_tasks.h"
#include "ops/ctc/cpu/lattice.h"
#include "sequence/cpu/peak.h"

namespace torchops::TORCHOPS_TARGET {
namespace {

// Work is counted in scores read; a lattice pair costs about as much as kPairCost of them.
constexpr int64_t kPairCost = 8, kFrameCost = 256, kWorkPerThread = 1 << 15;

// Its public methods are the stages, in order. One that finds the loss ends the work.
template <class S>
class SequenceSolver {
  using T = Compute<S>;

 public:
  SequenceSolver(const CtcForward<S>& problem, int64_t b)
      : problem_(problem),
        b_(b),
        sequence_(problem.sequences[b]),
        width_(round_up(sequence_.alphabet_size, kLanes<T>)),
        table_(2 * sequence_.frames * width_),
        divisors_(sequence_.frames) {}

  void read_scores(int64_t part, int64_t parts) const {
    if (sequence_.label_count > sequence_.frames) return;
    const auto [begin, end] = cpu::split(sequence_.frames, parts, part);
    for (int64_t t = begin; t < end; ++t) gather_scores(t);
    for (int64_t t = begin; t < end; ++t) exponentiate_scores(t);
  }

  void make_lattice() {
    if (sequence_.label_count > sequence_.frames) return end_without_path(kInfinity<T>);
    if (sequence_.frames == 0) return end_without_path(0);
    log_divisor_ = sum_log_divisors();
    if (std::isnan(log_divisor_)) return end_without_path(log_divisor_);
    lattice_.emplace(sequence_, emissions(), problem_.saved != nullptr);
  }

  void sweep_to_middle(int direction) const {
    if (lattice_) lattice_->sweep_to_middle(direction);
  }

  void write_loss(int64_t threads) {
    if (!lattice_) return;
    const double log_total = lattice_->log_total();
    if (log_total == -kInfinity<double>) return end_without_path(kInfinity<T>);
    double loss = log_divisor_ - log_total;
    if (sizeof(T) == 4 && is_too_small_for_float32(loss, sequence_.label_count)) {
      loss = log_divisor_ - log_total_in_float64(threads);
    }
    problem_.losses[b_] = problem_.normalize ? std::max(loss, 0.0) : loss;
  }

  void write_posteriors(int direction) const {
    if (lattice_) lattice_->write_posteriors(direction, problem_.saved);
  }

 private:
  double log_total_in_float64(int64_t threads) const {
    const cpu::Buffer<double> table(2 * sequence_.frames * width_);
    std::copy_n(table_.data(), 2 * sequence_.frames * width_, table.data());
    const Lattice<double> lattice(sequence_, {table.data(), width_}, /*want_posteriors=*/false);
    cpu::parallel_tasks(2, threads, [&](int64_t direction) { lattice.sweep_to_middle(direction); });
    return lattice.log_total();
  }

  Emissions<T> emissions() const { return {table_.data(), width_}; }

  // Copies the alphabet's scores, while the row is in cache, and finds the frame's normaliser.
  void gather_scores(int64_t t) const {
    const S* scores = problem_.scores.row(t, b_);
    const Peak<T> peak = problem_.normalize ? find_peak(scores, problem_.classes) : Peak<T>{};
    T* gathered = emissions().at(t).mantissas;
    store(gathered + width_ - kLanes<T>, Vec<T>{});
    const int64_t* alphabet = sequence_.alphabet;
    const int64_t size = sequence_.alphabet_size;
    for (int64_t slot = 0; slot < size; ++slot) gathered[slot] = scores[alphabet[slot]];
    emissions().at(t).exponents()[0] = peak.top;
    divisors_[t] = peak.others_or_zero();
    if (problem_.saved) {
      T* record = problem_.saved + sequence_.record(t);
      record[CtcSequence::kShift] = peak.top;
      record[CtcSequence::kOthers] = problem_.normalize ? divisors_[t] : kInfinity<T>;
    }
  }

  // A pass of its own: a vector load straight after the scalar stores above would stall.
  void exponentiate_scores(int64_t t) const {
    const Planes<T> table = emissions().at(t);
    T shift = table.exponents()[0];
    if (!problem_.normalize) {  // a shift still keeps the exponents small
      const Peak<T> own = find_peak(table.mantissas, sequence_.alphabet_size);
      shift = own.top;
      divisors_[t] = std::isnan(own.others) ? own.others : -shift;
    }
    for (int64_t slot = 0; slot < width_; slot += kLanes<T>) {
      table.set(slot, scaled_exp(load(table.mantissas + slot) - shift));
    }
  }

  double sum_log_divisors() const {
    double total = 0;
    for (int64_t t = 0; t < sequence_.frames; t += kLanes<T>) {
      const int64_t count = std::min<int64_t>(kLanes<T>, sequence_.frames - t);
      Vec<T> logs = load_first(divisors_.data() + t, count);
      if (problem_.normalize) logs = log1p(logs);
      for (int64_t lane = 0; lane < count; ++lane) total += logs[lane];
    }
    return total;
  }

  // An infinite loss has a zero gradient, and a NaN loss a NaN one.
  void end_without_path(T loss) {
    for (int64_t t = 0; problem_.saved && t < sequence_.frames; ++t) {
      T* record = problem_.saved + sequence_.record(t);
      std::fill_n(record, sequence_.record_size(), std::isnan(loss) ? loss : 0);
      record[CtcSequence::kOthers] = loss;
    }
    problem_.losses[b_] = loss;
    lattice_.reset();
  }

  const CtcForward<S>& problem_;
  int64_t b_;
  const CtcSequence& sequence_;
  int64_t width_;
  cpu::Buffer<T> table_;
  cpu::Buffer<T> divisors_;  // what each frame's emissions lack: less 1, or unnormalised its log
  double log_divisor_ = 0;
  std::optional<Lattice<T>> lattice_;
};

// Takes some sequences through the stages side by side. Their scores split over any number of
// threads, and each lattice over two.
template <class S>
void solve(std::span<SequenceSolver<S>> solvers, bool wants_posteriors, int64_t threads) {
  const auto in_parts = [&](int64_t parts, auto stage) {
    cpu::parallel_tasks(std::ssize(solvers) * parts, threads,
                        [&](int64_t task) { stage(solvers[task / parts], task % parts); });
  };
  in_parts(threads, [&](auto& solver, int64_t part) { solver.read_scores(part, threads); });
  in_parts(1, [](auto& solver, int64_t) { solver.make_lattice(); });
  in_parts(2, [](auto& solver, int64_t direction) { solver.sweep_to_middle(direction); });
  in_parts(1, [&](auto& solver, int64_t) { solver.write_loss(threads); });
  if (!wants_posteriors) return;
  in_parts(2, [](auto& solver, int64_t direction) { solver.write_posteriors(direction); });
}

}  // namespace

template <class S>
void ctc_forward(const CtcForward<S>& problem) {
  const FlushDenormals flush;
  int64_t score_work = 0, lattice_work = 0;
  for (int64_t b = 0; b < problem.batch; ++b) {
    const CtcSequence& sequence = problem.sequences[b];
    score_work += problem.normalize ? sequence.frames * problem.classes : 0;
    lattice_work += sequence.frames * (kFrameCost + kPairCost * sequence.label_count);
  }
  const int64_t threads = cpu::threads_for(score_work + lattice_work, kWorkPerThread);
  if (problem.batch >= threads) {
    return cpu::uneven_tasks(problem.batch, threads, [&](int64_t b) {
      SequenceSolver<S> solver(problem, b);
      solve<S>({&solver, 1}, problem.saved, 1);
    });
  }
  std::vector<SequenceSolver<S>> solvers;
  for (int64_t b = 0; b < problem.batch; ++b) solvers.emplace_back(problem, b);
  solve<S>(solvers, problem.saved, threads);
}

#define TORCHOPS_INSTANTIATE(S) template void ctc_forward(const CtcForward<S>&);
TORCHOPS_FOR_EACH_FLOAT(TORCHOPS_INSTANTIATE)

}  // namespace torchops::TORCHOPS_TARGET
