#include "ops/lstm/layer.h"

#include "core/discrete.h"

namespace torchops {
namespace {

constexpr int64_t kOfInput = -1;  // as both `frames` and `rows`: every step of a padded input

// Errors use the names of the public call that leads here.
struct Caller {
  const char* op;
  std::array<const char*, kDifferentiableCount> names;
};

constexpr Caller kModule{
    "nn.LSTM",
    {"input", "weight_ih", "bias", "weight_hh", "weight_hr", "input_reverse", "weight_ih_reverse",
     "bias_reverse", "weight_hh_reverse", "weight_hr_reverse", "h0", "c0"}};

constexpr Caller renamed(const char* op, std::array<const char*, 4> names) {
  Caller caller{op, kModule.names};
  caller.names[kInput] = names[0];
  caller.names[kWeightHh] = names[1];
  caller.names[kPerDirection + kInput] = names[2];
  caller.names[kPerDirection + kWeightHh] = names[3];
  return caller;
}

constexpr Caller kOneWay = renamed("lstm", {"gates", "weight_hh", "gates_bwd", "weight_bwd"});
constexpr Caller kTwoWay = renamed("blstm", {"gates_fwd", "weight_fwd", "gates_bwd", "weight_bwd"});

}  // namespace

void check_discrete_shapes(const Checks& check, const LstmSizes& sizes,
                           const OptionalTensor& lengths, const OptionalTensor& mask,
                           const OptionalTensor& reset) {
  check_lengths_shape(check, "lengths", lengths, sizes.batch, sizes.frames);
  if (mask) check_shape(check, "mask", *mask, {sizes.frames, sizes.batch});
  if (reset) check_shape(check, "reset", *reset, {sizes.frames, sizes.batch});
}

LstmSchedule read_schedule(const Checks& check, const LstmSizes& sizes,
                           const OptionalTensor& lengths, const OptionalTensor& mask,
                           const OptionalTensor& reset, int64_t rows) {
  const auto flags = [&](const char* name, const OptionalTensor& tensor) {
    return tensor ? read_mask(check, name, *tensor) : std::vector<uint8_t>{};
  };
  std::vector<uint8_t> unmasked = flags("mask", mask);
  std::vector<int64_t> ends = read_lengths(check, "lengths", lengths, sizes.batch, sizes.frames);
  int64_t live = 0;
  for (int64_t b = 0; b < sizes.batch; ++b) {
    live += ends[b];
    for (int64_t t = 0; mask && t < ends[b]; ++t) live -= !unmasked[t * sizes.batch + b];
  }
  const bool padded = !sizes.packed_input && !sizes.packed_results;
  check(rows == live || (padded && rows == sizes.frames * sizes.batch), "there are ", rows,
        " rows for ", live, " live steps");
  return {std::move(ends), std::move(unmasked), flags("reset", reset)};
}

LstmLayer::LstmLayer(StableIValue*& stack) : sizes{}, rows(0) {
  using torch::stable::detail::to;
  for (int index = 0; index < kTensorCount; ++index) {
    const bool required = index == kInput || index == kWeightHh;
    tensors[index] = required ? to<Tensor>(*stack++) : to<OptionalTensor>(*stack++);
  }
  reverse_ = to<bool>(*stack++);
  return_cells = to<bool>(*stack++);
  sizes.frames = to<int64_t>(*stack++);
  rows = to<int64_t>(*stack++);
  sizes.packed_results = to<bool>(*stack++);
  sizes.bfloat16 = to<bool>(*stack++);
  check_operands();
}

void LstmLayer::check_operands() {
  const bool all_steps = sizes.frames == kOfInput && rows == kOfInput;
  sizes.packed_input = !all_steps && tensors[kInput]->dim() == 2;
  const bool two_way = tensors[kPerDirection + kWeightHh].has_value();
  const auto& [op, names] = tensors[kWeightIh] ? kModule : two_way ? kTwoWay : kOneWay;
  check = Checks(op);
  const Tensor &input = *tensors[kInput], &weight_hh = *tensors[kWeightHh];
  if (sizes.packed_input) {
    check(tensors[kLengths].has_value(), "packed input needs lengths");
    check_rank(check, "lengths", *tensors[kLengths], 1, "(B,)");
  } else {
    check_rank(check, names[kInput], input, 3, tensors[kWeightIh] ? "(T, B, I)" : "(T, B, 4H)");
  }
  check_rank(check, names[kWeightHh], weight_hh, 2, "(4H, H)");
  for (const int index : {kWeightIh, kWeightHr}) {
    if (tensors[index]) check_rank(check, names[index], *tensors[index], 2, "(rows, columns)");
  }
  const int64_t hidden = (tensors[kWeightHr] ? *tensors[kWeightHr] : weight_hh).size(1);
  const int64_t gates = checked_product(check, {4, hidden});
  if (all_steps) sizes.frames = input.size(0);
  sizes.batch = sizes.packed_input ? tensors[kLengths]->size(0) : input.size(1);
  sizes.directions = two_way ? 2 : 1;
  sizes.input = tensors[kWeightIh] ? tensors[kWeightIh]->size(1) : gates;
  sizes.hidden = hidden;
  sizes.output = weight_hh.size(1);
  const int64_t steps = checked_product(check, {sizes.frames, sizes.batch});
  if (all_steps) rows = steps;
  check(0 <= rows && rows <= steps, "rows must be between 0 and ", steps, ", got ", rows);
  check(!tensors[kWeightIh] || (hidden > 0 && sizes.input > 0), "weight_ih must not be empty");
  check(!tensors[kWeightHr] || (hidden > 0 && sizes.output > 0), "weight_hr must not be empty");
  check(!tensors[kBias] || tensors[kWeightIh], "bias needs weight_ih");
  dtype = input.scalar_type();
  check(dtype == ScalarType::Float || dtype == ScalarType::Double, names[kInput],
        " must be float32 or float64, or through the Python call 16-bit, got ", ShowDtype{dtype});

  const auto accept = [&, &names = names](int index, Sizes shape) {
    if (!tensors[index]) return;
    Tensor& tensor = *tensors[index];
    check_operand(check, names[index], tensor, shape, dtype, input);
    const bool is_input = index == kInput || index == kPerDirection + kInput;
    tensor = is_input ? with_contiguous_rows(check, tensor) : contiguous(check, tensor);
  };
  for (int index = kInput; index < kPerDirection; ++index) {
    const bool first = tensors[index].has_value(),
               second = tensors[kPerDirection + index].has_value();
    check(second == (two_way && first) || (index == kInput && !second),
          names[kPerDirection + index], second ? " is not expected" : " is missing");
  }
  for (const int first : {0, int{kPerDirection}}) {
    accept(first + kWeightHh, {gates, sizes.output});
    accept(first + kWeightHr, {sizes.output, hidden});
    accept(first + kWeightIh, {gates, sizes.input});
    accept(first + kBias, {gates});
    accept(first + kInput, frames_shape(sizes.packed_input, sizes.input));
  }
  if (tensors[kH0]) accept(kH0, state_shape(sizes.output));
  if (tensors[kC0]) accept(kC0, state_shape(hidden));
  if (OptionalTensor& dropout = tensors[kDropout]) {
    check_operand(check, "dropout", *dropout, state_shape(sizes.output), dtype, input);
    dropout = contiguous(check, *dropout);
  }
  check_discrete_shapes(check, sizes, tensors[kLengths], tensors[kMask], tensors[kReset]);
}

std::vector<int64_t> LstmLayer::frames_shape(bool packed, int64_t width) const {
  if (packed) return {rows, width};
  return {sizes.frames, sizes.batch, width};
}

std::vector<int64_t> LstmLayer::state_shape(int64_t width) const {
  if (sizes.directions == 1) return {sizes.batch, width};
  return {sizes.directions, sizes.batch, width};
}

int64_t LstmLayer::saved_size() const {
  return checked_product(check, {sizes.directions, rows, sizes.saved_per_row()});
}

}  // namespace torchops
