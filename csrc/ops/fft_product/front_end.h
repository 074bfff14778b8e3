// The FFT product's checks and allocations, over either device's Backend.
#pragma once

#include <algorithm>
#include <vector>

#include "core/tensor.h"
#include "ops/fft_product/fft_product.h"

namespace torchops::fft {

using Shape = std::vector<int64_t>;

inline ScalarType part_dtype(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::ComplexHalf:
      return ScalarType::Half;
    case ScalarType::ComplexFloat:
      return ScalarType::Float;
    case ScalarType::ComplexDouble:
      return ScalarType::Double;
    default:
      return dtype;
  }
}

// Where the matrix axes are, and what the public function calls things.
struct Form {
  bool matrices_first;
  Checks check;
  const char *a, *b;
};
constexpr Form kMatricesLast{false, Checks("fft_product"), "a", "b"};
constexpr Form kMatricesFirst{true, Checks("spectral_product"), "input", "weight"};

// A complex tensor, or a real one with a last axis of 2, seen as matrices over frequencies.
class Matrices {
 public:
  struct Axis {
    int64_t size, stride;  // in real scalars, and 0 if the size is 1
  };

  Matrices(const Form& form, const char* name, const Tensor& tensor)
      : sizes(tensor.sizes()),
        paired(part_dtype(tensor.scalar_type()) == tensor.scalar_type()),
        rank(static_cast<int64_t>(sizes.size()) - 2 - paired),
        strides_(tensor.strides()),
        first_(form.matrices_first) {
    form.check(!paired || (!sizes.empty() && sizes.back() == 2), name,
               " must be complex, or real with a last axis of 2, got ",
               ShowDtype{tensor.scalar_type()}, " of shape ", ShowSizes{sizes});
    form.check(rank >= 0, name, " must have two matrix axes, got shape ", ShowSizes{sizes});
  }

  Axis rows() const { return axis(first_ ? 0 : rank); }
  Axis columns() const { return axis(first_ ? 1 : rank + 1); }
  // Counted from the last, as broadcasting does.
  Axis frequency(int64_t back) const {
    return back < rank ? axis(rank - 1 - back + 2 * first_) : Axis{1, 0};
  }
  int64_t imaginary() const { return paired ? strides_.back() : 1; }

  const Sizes sizes;
  const bool paired;
  const int64_t rank;  // of the frequencies

 private:
  Axis axis(int64_t index) const {
    return {sizes[index], sizes[index] == 1 ? 0 : strides_[index] * (paired ? 1 : 2)};
  }

  const Sizes strides_;
  const bool first_;
};

struct Operands {
  const Form& form;
  const Tensor &a_tensor, &b_tensor;
  Matrices a, b;
  bool conjugate_a, conjugate_b;
};

inline Operands checked_operands(const Form& form, const Tensor& a, const Tensor& b,
                                 bool conjugate_a, bool conjugate_b) {
  dispatch_float(form.check, form.a, part_dtype(a.scalar_type()), []<class>() {});
  check_dtype(form.check, form.b, b, a.scalar_type());
  check_same_device(form.check, form.b, b, a);
  const Operands in{form, a, b, {form, form.a, a}, {form, form.b, b}, conjugate_a, conjugate_b};
  form.check(in.a.columns().size == in.b.rows().size, form.b, " must have ", in.a.columns().size,
             form.matrices_first ? " input channels" : " rows", " to match ", form.a, " of shape ",
             ShowSizes{in.a.sizes}, ", got shape ", ShowSizes{in.b.sizes});
  return in;
}

inline int64_t broadcast_size(const Operands& in, int64_t back) {
  const int64_t a = in.a.frequency(back).size, b = in.b.frequency(back).size;
  in.form.check(a == b || a == 1 || b == 1, "the frequency axes of ", in.form.a, " and ", in.form.b,
                " must broadcast, got shapes ", ShowSizes{in.a.sizes}, " and ",
                ShowSizes{in.b.sizes});
  return a == 1 ? b : a;
}

// Makes `inner` run on over `outer`, if that is one even walk through all three tensors.
inline bool merge(const ProductAxis& outer, ProductAxis& inner) {
  const auto& [size, stride] = inner;
  const bool even = outer.stride.a == size * stride.a && outer.stride.b == size * stride.b &&
                    outer.stride.out == size * stride.out;
  if (even) inner.size *= outer.size;
  return even;
}

// An axis that `lacking` does not move along is more of `matrix_axis`: the kernels are better off
// with it as part of that axis, or instead of a very short one.
inline void lengthen(ProductAxis& matrix_axis, std::vector<ProductAxis>& axes,
                     int64_t ProductStrides::* lacking) {
  for (ProductAxis& axis : axes) {
    if (axis.stride.*lacking != 0) continue;
    if (merge(axis, matrix_axis)) {
      axis.size = 1;
    } else if (matrix_axis.size < std::min<int64_t>(axis.size, 4)) {
      std::swap(axis, matrix_axis);
    }
  }
}

// Takes axes innermost first, and leaves the fewest that do, outermost first.
inline ProductAxes simplify(std::vector<ProductAxis>& axes) {
  size_t kept = 0;
  int64_t count = 1;
  for (const ProductAxis axis : axes) {
    count *= axis.size;
    if (axis.size != 1 && (kept == 0 || !merge(axis, axes[kept - 1]))) axes[kept++] = axis;
  }
  axes.resize(kept);
  std::reverse(axes.begin(), axes.end());
  return {axes, count};
}

// Whether a fair share of all elements lie in tensors that have frequency as their fast axis.
template <class S>
bool frequency_is_fast(const ComplexProduct<S>& p) {
  if (p.frequencies.count < 8) return false;
  double fast = 0, all = 0;
  const auto weigh = [&](int64_t ProductStrides::* tensor, ProductAxis one, ProductAxis other) {
    const int64_t stride = p.frequencies.axes.back().stride.*tensor;
    const auto slower = [&](ProductAxis axis) {
      return axis.size == 1 || axis.stride.*tensor > stride;
    };
    const double elements = 1.0 * one.size * other.size;
    all += elements;
    fast += stride != 0 && slower(one) && slower(other) ? elements : 0;
  };
  weigh(&ProductStrides::a, p.rows, p.depth);
  weigh(&ProductStrides::b, p.depth, p.columns);
  weigh(&ProductStrides::out, p.rows, p.columns);
  return 4 * fast >= all;
}

// A frequency axis of size 1 in `result` is summed over.
template <class Backend>
void multiply(const Operands& in, const Tensor& result, bool accumulate) {
  const Checks& check = in.form.check;
  const Matrices &a = in.a, &b = in.b, out(in.form, "the result", result);
  check(out.rows().size == a.rows().size && out.columns().size == b.columns().size,
        "the result has the wrong matrix axes, shape ", ShowSizes{out.sizes});
  ProductAxis rows{a.rows().size, {a.rows().stride, 0, out.rows().stride}};
  ProductAxis columns{b.columns().size, {0, b.columns().stride, out.columns().stride}};
  ProductAxis depth{a.columns().size, {a.columns().stride, b.rows().stride, 0}};
  std::vector<ProductAxis> kept, summed;
  int64_t terms = depth.size;
  for (int64_t back = 0; back < std::max({a.rank, b.rank, out.rank}); ++back) {
    const int64_t size = broadcast_size(in, back), wanted = out.frequency(back).size;
    check(size == wanted || size == 1 || wanted == 1, "cannot make ", wanted, " frequencies of ",
          size);
    const ProductStrides stride{a.frequency(back).stride, b.frequency(back).stride,
                                out.frequency(back).stride};
    if (wanted != 1) {
      kept.push_back({wanted, stride});
    } else if (size != 1) {
      summed.push_back({size, stride});
      terms = checked_product(check, {terms, size});
    }
  }
  if (result.numel() == 0) return;
  if (terms == 0) depth.size = 0, summed.clear();
  lengthen(rows, kept, &ProductStrides::b);
  lengthen(depth, summed, &ProductStrides::out);

  dispatch_float(check, in.form.a, part_dtype(result.scalar_type()), [&]<class S>() {
    const ComplexProduct<S> problem{.a = read<S>(in.a_tensor),
                                    .b = read<S>(in.b_tensor),
                                    .out = write<S>(result),
                                    .rows = rows,
                                    .columns = columns,
                                    .depth = depth,
                                    .frequencies = simplify(kept),
                                    .summed = simplify(summed),
                                    .imaginary = {a.imaginary(), b.imaginary(), out.imaginary()},
                                    .conjugate_a = in.conjugate_a,
                                    .conjugate_b = in.conjugate_b,
                                    .accumulate = accumulate};
    Backend::multiply(check, device_of(result), problem, frequency_is_fast(problem));
  });
}

// `frequencies` is the result's shape without its matrix axes. By default the operands' broadcast.
template <class Backend>
Tensor fft_product(const Tensor& a, const Tensor& b, bool conjugate_a, bool conjugate_b,
                   bool matrices_first, std::optional<Shape> frequencies) {
  const Form& form = matrices_first ? kMatricesFirst : kMatricesLast;
  const Operands in = checked_operands(form, a, b, conjugate_a, conjugate_b);
  form.check(!matrices_first || in.a.rank == in.b.rank,
             "weight must have as many frequency axes as input of shape ", ShowSizes{in.a.sizes},
             ", got shape ", ShowSizes{in.b.sizes});
  Shape shape = frequencies.value_or(Shape{});
  for (int64_t back = frequencies ? 0 : std::max(in.a.rank, in.b.rank); back-- > 0;) {
    shape.push_back(broadcast_size(in, back));
  }
  shape.insert(matrices_first ? shape.begin() : shape.end(),
               {in.a.rows().size, in.b.columns().size});
  if (in.a.paired) shape.push_back(2);
  Tensor result = empty(form.check, shape, a.scalar_type(), device_of(a));
  multiply<Backend>(in, result, /*accumulate=*/false);
  return result;
}

// For fft_conv, which lays out its own spectra and sums them over several calls.
template <class Backend>
void fft_product_into(const Tensor& result, const Tensor& a, const Tensor& b, bool conjugate_a,
                      bool conjugate_b, bool accumulate) {
  const Operands in = checked_operands(kMatricesLast, a, b, conjugate_a, conjugate_b);
  check_dtype(in.form.check, "result", result, a.scalar_type());
  check_same_device(in.form.check, "result", result, a);
  multiply<Backend>(in, result, accumulate);
}

template <class Backend>
void implement_product(torch::stable::detail::StableLibrary& library) {
  library.impl("fft_product", boxed<fft_product<Backend>>);
  library.impl("_fft_product_into", boxed<fft_product_into<Backend>>);
}

}  // namespace torchops::fft
