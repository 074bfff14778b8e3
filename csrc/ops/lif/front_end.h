// The checks and allocations of lif and its backward op, over either device's Backend::run.
#pragma once

#include <cmath>
#include <tuple>

#include "core/tensor.h"
#include "ops/lif/lif.h"

namespace torchops::lif {

constexpr Checks check("lif");

using Results = std::tuple<Tensor, Tensor, Tensor>;

// The tensor itself if each step is contiguous, else a copy.
inline Tensor with_contiguous_steps(const Tensor& series) {
  if (series.numel() == 0) return series;
  for (int64_t axis = series.dim() - 1, inner = 1; axis > 0; inner *= series.size(axis--)) {
    if (series.size(axis) > 1 && series.stride(axis) != inner) return contiguous(check, series);
  }
  return series;
}

template <class S>
Series<S> as_series(const OptionalTensor& series) {
  return {read<S>(series), series ? series->stride(0) : 0};
}

// The checked arguments that both ops share.
class Population {
 public:
  Population(const Tensor& current, const OptionalTensor& voltage, const OptionalTensor& refractory,
             double dt, double tau_rc, double tau_ref, double slope)
      : current_(current), neuron_{dt, 1 / dt, dt / tau_rc, tau_ref, slope} {
    check(current.dim() > 0, "current must have shape (T, ...), got ()");
    dispatch_float(check, "current", current.scalar_type(), []<class>() {});
    for (const auto& [name, time] : {std::pair{"dt", dt}, {"tau_rc", tau_rc}}) {
      check(time > 0 && std::isfinite(time), name, " must be positive and finite, got ", time);
    }
    for (const auto& [name, value] : {std::pair{"tau_ref", tau_ref}, {"surrogate_slope", slope}}) {
      check(value >= 0 && std::isfinite(value), name, " must be finite and not negative, got ",
            value);
    }
    first_ = {state("voltage", voltage), state("refractory", refractory)};
    current_ = with_contiguous_steps(current);
  }

  OptionalTensor state(const char* name, const OptionalTensor& given) const {
    if (!given) return given;
    check_operand(check, name, *given, state_shape(), state_dtype(), current_);
    return contiguous(check, *given);
  }
  OptionalTensor series(const char* name, const OptionalTensor& given) const {
    if (!given) return given;
    check_operand(check, name, *given, current_.sizes(), current_.scalar_type(), current_);
    return with_contiguous_steps(*given);
  }

  // A series and a state. Unwanted ones have no elements, and the current's dtype.
  Results results(bool series = true, bool voltage = true, bool refractory = true) const {
    const auto result = [&](bool wanted, Sizes shape, ScalarType dtype) {
      return wanted ? empty(check, shape, dtype, device_of(current_))
                    : empty(check, {0}, current_.scalar_type(), device_of(current_));
    };
    return {result(series, current_.sizes(), current_.scalar_type()),
            result(voltage, state_shape(), state_dtype()),
            result(refractory, state_shape(), state_dtype())};
  }

  // Calls body(inputs) with the Inputs of the right type, unless there are no neurons.
  template <class Body>
  void dispatch(Body body) const {
    const int64_t neurons = checked_product(check, state_shape());
    if (neurons == 0) return;
    dispatch_float(check, "current", current_.scalar_type(), [&]<class S>() {
      using T = Compute<S>;
      const auto [dt, per_dt, leak, tau_ref, slope] = neuron_;
      body(Inputs<S>{current_.size(0),
                     neurons,
                     {T(dt), T(per_dt), T(leak), T(tau_ref), T(slope)},
                     as_series<S>(current_),
                     {read<T>(first_.voltage), read<T>(first_.refractory)}});
    });
  }

 private:
  Sizes state_shape() const { return current_.sizes().slice(1); }
  ScalarType state_dtype() const { return compute_dtype(current_.scalar_type()); }

  Tensor current_;
  Neuron<double> neuron_;
  State<OptionalTensor> first_;
};

template <class T>
T* unless_empty(const Tensor& result) {
  return result.numel() ? write<T>(result) : nullptr;
}

template <class Backend>
Results forward(const Tensor& current, const OptionalTensor& voltage,
                const OptionalTensor& refractory, double dt, double tau_rc, double tau_ref,
                double slope) {
  const Population population(current, voltage, refractory, dt, tau_rc, tau_ref, slope);
  const Results out = population.results();
  population.dispatch([&]<class S>(const Inputs<S>& in) {
    using T = Compute<S>;
    const auto& [spikes, last_voltage, last_refractory] = out;
    Backend::run(
        current,
        Forward<S>{in, write<S>(spikes), {write<T>(last_voltage), write<T>(last_refractory)}});
  });
  return out;
}

template <class Backend>
Results backward(const OptionalTensor& grad_spikes, const OptionalTensor& grad_voltage,
                 const OptionalTensor& grad_refractory, const Tensor& current,
                 const OptionalTensor& voltage, const OptionalTensor& refractory, double dt,
                 double tau_rc, double tau_ref, double slope, bool wants_current,
                 bool wants_voltage, bool wants_refractory) {
  const Population population(current, voltage, refractory, dt, tau_rc, tau_ref, slope);
  const OptionalTensor ds = population.series("grad_spikes", grad_spikes);
  const OptionalTensor dv = population.state("grad_voltage", grad_voltage);
  const OptionalTensor dr = population.state("grad_refractory", grad_refractory);
  const Results out = population.results(wants_current, wants_voltage, wants_refractory);
  population.dispatch([&]<class S>(const Inputs<S>& in) {
    using T = Compute<S>;
    const auto& [of_current, of_voltage, of_refractory] = out;
    Backend::run(current,
                 Backward<S>{in,
                             as_series<S>(ds),
                             {read<T>(dv), read<T>(dr)},
                             unless_empty<S>(of_current),
                             {unless_empty<T>(of_voltage), unless_empty<T>(of_refractory)}});
  });
  return out;
}

template <class Backend>
void implement(torch::stable::detail::StableLibrary& library) {
  library.impl("lif", boxed<forward<Backend>>);
  library.impl("lif_backward", boxed<backward<Backend>>);
}

}  // namespace torchops::lif
