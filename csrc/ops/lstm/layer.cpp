#include "ops/lstm/layer.h"

#include "core/discrete.h"

namespace torchops {
namespace {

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

LstmLayer::LstmLayer(StableIValue* stack) {
  using torch::stable::detail::to;
  for (int index = 0; index < kTensorCount; ++index) {
    const bool required = index == kInput || index == kWeightHh;
    tensors[index] = required ? to<Tensor>(stack[index]) : to<OptionalTensor>(stack[index]);
  }
  reverse_ = to<bool>(stack[kTensorCount]);
  return_cells = to<bool>(stack[kTensorCount + 1]);
  check_operands();
}

void LstmLayer::check_operands() {
  const bool two_way = tensors[kPerDirection + kWeightHh].has_value();
  const auto& [op, names] = tensors[kWeightIh] ? kModule : two_way ? kTwoWay : kOneWay;
  check = Checks(op);
  const Tensor &input = *tensors[kInput], &weight_hh = *tensors[kWeightHh];
  check_rank(check, names[kInput], input, 3, tensors[kWeightIh] ? "(T, B, I)" : "(T, B, 4H)");
  check_rank(check, names[kWeightHh], weight_hh, 2, "(4H, H)");
  for (const int index : {kWeightIh, kWeightHr}) {
    if (tensors[index]) check_rank(check, names[index], *tensors[index], 2, "(rows, columns)");
  }
  const int64_t hidden = (tensors[kWeightHr] ? *tensors[kWeightHr] : weight_hh).size(1);
  const int64_t gates = checked_product(check, {4, hidden});
  sizes = {.frames = input.size(0),
           .batch = input.size(1),
           .directions = two_way ? 2 : 1,
           .input = tensors[kWeightIh] ? tensors[kWeightIh]->size(1) : gates,
           .hidden = hidden,
           .output = weight_hh.size(1)};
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
    accept(first + kInput, {sizes.frames, sizes.batch, sizes.input});
  }
  if (tensors[kH0]) accept(kH0, state_shape(sizes.output));
  if (tensors[kC0]) accept(kC0, state_shape(hidden));
  check_lengths_shape(check, "lengths", tensors[kLengths], sizes.batch, sizes.frames);
  if (tensors[kMask]) check_shape(check, "mask", *tensors[kMask], {sizes.frames, sizes.batch});
  if (tensors[kReset]) check_shape(check, "reset", *tensors[kReset], {sizes.frames, sizes.batch});
}

std::vector<int64_t> LstmLayer::state_shape(int64_t width) const {
  if (sizes.directions == 1) return {sizes.batch, width};
  return {sizes.directions, sizes.batch, width};
}

int64_t LstmLayer::saved_size() const {
  return checked_product(check,
                         {sizes.directions, sizes.frames, sizes.batch, sizes.saved_per_row()});
}

LstmSchedule LstmLayer::schedule() const {
  const int64_t frames = sizes.frames, batch = sizes.batch;
  auto live = tensors[kMask] ? read_mask(check, "mask", *tensors[kMask])
                             : std::vector<uint8_t>(checked_product(check, {frames, batch}), 1);
  if (tensors[kLengths]) {
    const auto lengths = read_lengths(check, "lengths", tensors[kLengths], batch, frames);
    for (int64_t b = 0; b < batch; ++b) {
      for (int64_t t = lengths[b]; t < frames; ++t) live[t * batch + b] = 0;
    }
  }
  return {frames, batch, std::move(live),
          tensors[kReset] ? read_mask(check, "reset", *tensors[kReset]) : std::vector<uint8_t>{}};
}

}  // namespace torchops
