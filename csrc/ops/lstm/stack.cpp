// All the layers of an LSTM in one call, for inference on a CPU. The weights are torch.nn.LSTM's
// parameters in their order. They may be 16-bit, and the input and output with them, while the
// states are float32. Between layers, rows are packed.
#include "core/discrete.h"
#include "cpu/memory.h"
#include "ops/lstm/layer.h"

namespace torchops {
namespace {

constexpr Checks check("nn.LSTM");

struct Stack {
  std::vector<Tensor> weights;
  int64_t layers, each;  // of the weights in a layer and direction
  bool has_bias;
  LstmSizes sizes;  // of the first layer, with the last one's results

  bool projects() const { return each % 2; }
  int64_t input_size(int64_t layer) const {
    return layer ? sizes.directions * sizes.output : sizes.input;
  }

  void accept_weights(const Tensor& input) {
    const ScalarType given = input.scalar_type(), stored = weights[0].scalar_type();
    const bool narrow = stored == ScalarType::BFloat16 || stored == ScalarType::Half;
    const ScalarType dtype = narrow && given == ScalarType::Float ? stored : given;
    const int64_t gates = checked_product(check, {4, sizes.hidden});
    Tensor* weight = weights.data();
    const auto accept = [&](const char* name, Sizes shape) {
      check_operand(check, name, *weight, shape, dtype, input);
      if (!weight->is_contiguous()) *weight = contiguous(check, *weight);
      ++weight;
    };
    for (int64_t at = 0; at < layers * sizes.directions; ++at) {
      accept("weight_ih", {gates, input_size(at / sizes.directions)});
      accept("weight_hh", {gates, sizes.output});
      if (has_bias) accept("bias_ih", {gates});
      if (has_bias) accept("bias_hh", {gates});
      if (projects()) accept("weight_hr", {sizes.output, sizes.hidden});
    }
  }
};

struct Sequences {
  Tensor input;
  OptionalTensor h0, c0;
  Tensor output, h_n, c_n;
};

template <class S>
void run_layers(const Stack& stack, const LstmSchedule& schedule, const Sequences& data) {
  using T = Compute<S>;
  constexpr Storage kStorage = std::is_same_v<S, T>      ? Storage::kWide
                               : std::is_same_v<S, Half> ? Storage::kHalf
                                                         : Storage::kBFloat16;
  const Storage ends =
      data.input.scalar_type() == data.h_n.scalar_type() ? Storage::kWide : kStorage;
  LstmSizes sizes = stack.sizes;
  const int64_t gates = 4 * sizes.hidden, width = sizes.directions * sizes.output;
  const int64_t between = checked_product(check, {schedule.rows(), width});
  const cpu::Buffer<T> rows[] = {cpu::Buffer<T>(stack.layers > 1 ? between : 0),
                                 cpu::Buffer<T>(stack.layers > 2 ? between : 0)};
  const cpu::Buffer<T> biases(stack.has_bias ? sizes.directions * gates : 0);
  FrameArray<const T> input{read<T>(data.input), data.input.stride(0), data.input.stride(1)};

  for (int64_t layer = 0; layer < stack.layers; ++layer) {
    const bool is_last = layer + 1 == stack.layers;
    const FrameArray<T> output =
        is_last ? FrameArray<T>{write<T>(data.output), data.output.stride(0), width}
                : FrameArray<T>{rows[layer % 2].data(), width};
    sizes.input = stack.input_size(layer);
    sizes.packed_input = layer > 0 || stack.sizes.packed_input;
    sizes.packed_results = !is_last || stack.sizes.packed_results;
    std::array<LstmForward<T>, 2> directions{};
    for (int d = 0; d < sizes.directions; ++d) {
      const int64_t at = layer * sizes.directions + d;
      const int64_t h = at * sizes.batch * sizes.output, c = at * sizes.batch * sizes.hidden;
      const Tensor* own = &stack.weights[at * stack.each];
      T* bias = stack.has_bias ? &biases[d * gates] : nullptr;
      if (bias) {
        const S *first = read<S>(own[2]), *second = read<S>(own[3]);
        for (int64_t i = 0; i < gates; ++i) bias[i] = T(first[i]) + T(second[i]);
      }
      T* own_half = output.data;
      if (d && own_half) {
        own_half = is_last && ends != Storage::kWide
                       ? reinterpret_cast<T*>(write<S>(data.output) + sizes.output)
                       : own_half + sizes.output;
      }
      directions[d] = {.reverse = d == 1,
                       .in = {input, read<T>(own[0]), bias, read<T>(own[1]),
                              stack.projects() ? read<T>(own[stack.each - 1]) : nullptr,
                              data.h0 ? read<T>(data.h0) + h : nullptr,
                              data.c0 ? read<T>(data.c0) + c : nullptr},
                       .dropout = nullptr,
                       .out = {{own_half, output.frame_stride, width},
                               {},
                               write<T>(data.h_n) + h,
                               write<T>(data.c_n) + c},
                       .saved = nullptr,
                       .weights = kStorage,
                       .input = layer == 0 ? ends : Storage::kWide,
                       .output = is_last ? ends : Storage::kWide};
    }
    TORCHOPS_ON_CPU(lstm_forward<T>)(sizes, schedule, directions);
    input = {output.data, output.frame_stride};
  }
}

// An input of two axes is packed, as the output then is. Without lengths it is the one frame of a
// cell, whose states have two axes too.
std::tuple<Tensor, Tensor, Tensor> lstm_stack(Tensor input, std::vector<Tensor> weights,
                                              OptionalTensor h0, OptionalTensor c0,
                                              OptionalTensor lengths, OptionalTensor mask,
                                              OptionalTensor reset, bool has_bias, int64_t layers,
                                              bool bidirectional, bool bfloat16) {
  const int64_t directions = bidirectional ? 2 : 1, count = std::ssize(weights);
  const int64_t each = layers > 0 ? count / directions / layers : 0;
  check(each / 2 == 1 + has_bias && each * layers * directions == count, "got ", count,
        " weights for ", layers, " layers in ", directions, " directions");
  const bool packed = input.dim() == 2, is_cell = packed && !lengths;
  if (!packed) check_rank(check, "input", input, 3, "(T, B, I)");
  if (packed && lengths) check_rank(check, "lengths", *lengths, 1, "(B,)");
  check(!is_cell || count == each, "packed input needs lengths");
  check_rank(check, "weight_ih", weights[0], 2, "(4H, I)");
  check_rank(check, "weight_hh", weights[1], 2, "(4H, H)");
  const int64_t hidden = weights[1].size(0) / 4;
  const LstmSizes sizes{.frames = is_cell ? 1 : input.size(0),  // no packed sequence is longer
                        .batch = !packed ? input.size(1) : (is_cell ? input : *lengths).size(0),
                        .directions = directions,
                        .input = weights[0].size(1),
                        .hidden = hidden,
                        .output = each % 2 ? weights[1].size(1) : hidden,
                        .packed_input = packed,
                        .packed_results = packed,
                        .bfloat16 = bfloat16,
                        .is_stacked = layers > 1};
  check(sizes.input > 0 && hidden > 0 && sizes.output > 0, "the weights must not be empty");
  const ScalarType dtype = compute_dtype(input.scalar_type());
  check(input.is_cpu(), "input must be on cpu, got ", ShowDevice{device_of(input)});
  Stack stack{std::move(weights), layers, each, has_bias, sizes};
  stack.accept_weights(input);

  // Packed rows and a cell's states lack the first of these axes.
  const int64_t length = input.size(packed ? 0 : 1), states = layers * directions;
  const std::array input_axes{sizes.frames, length, sizes.input};
  const std::array output_axes{sizes.frames, length, directions * sizes.output};
  const std::array h_axes{states, sizes.batch, sizes.output}, c_axes{states, sizes.batch, hidden};
  const Sizes h_shape = Sizes(h_axes).slice(is_cell), c_shape = Sizes(c_axes).slice(is_cell);
  check_shape(check, "input", input, Sizes(input_axes).slice(packed));
  const auto accept = [&](const char* name, OptionalTensor& state, Sizes shape) {
    if (!state) return;
    check_operand(check, name, *state, shape, dtype, input);
    if (!state->is_contiguous()) state = contiguous(check, *state);
  };
  accept("h0", h0, h_shape);
  accept("c0", c0, c_shape);
  check_discrete_shapes(check, sizes, lengths, mask, reset);

  Sequences data{with_contiguous_rows(check, input),
                 std::move(h0),
                 std::move(c0),
                 empty(check, Sizes(output_axes).slice(packed), input.scalar_type()),
                 empty(check, h_shape, dtype),
                 empty(check, c_shape, dtype)};
  const int64_t steps = checked_product(check, {sizes.frames, sizes.batch});
  const LstmSchedule schedule =
      read_schedule(check, sizes, lengths, mask, reset, packed ? input.size(0) : steps);
  dispatch_float(check, "input", stack.weights[0].scalar_type(), [&]<class S>() {
    if (sizes.batch > 0) run_layers<S>(stack, schedule, data);
  });
  return {std::move(data.output), std::move(data.h_n), std::move(data.c_n)};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torchops, library) {
  library.def(
      "_lstm_stack(Tensor input, Tensor[] weights, Tensor? h0, Tensor? c0, Tensor? lengths, "
      "Tensor? mask, Tensor? reset, bool bias, int layers, bool bidirectional, bool bfloat16) -> "
      "(Tensor output, Tensor h_n, Tensor c_n)");
}

STABLE_TORCH_LIBRARY_IMPL(torchops, CPU, library) {
  library.impl("_lstm_stack", boxed<lstm_stack>);
}

}  // namespace torchops
