#include "volume/seam_arguments.h"

#include "core/notes.h"
#include "volume/dense.h"
#include "volume/statistics.h"

namespace torchops {
namespace {

constexpr int64_t kMostRepeats = 64;
// A smaller result is measured when it is done: boxes that ignore the threads would be too few.
constexpr int64_t kFewestGatheredVoxels = 1 << 17;
constexpr const char* kActivationNames[] = {"", "relu", "leaky_relu", "gelu", "silu", "elu"};

void check_stored(const Checks& check, const char* name, const Tensor& volume,
                  const Tensor& first) {
  check_rank(check, name, volume, 5, "(N, C, D, H, W)");
  dispatch_wide_float(check, name, volume.scalar_type(), []<class>() {});
  check_dtype(check, name, volume, first.scalar_type());
  check(volume.is_cpu() && volume.numel() > 0, name, " must be on the CPU, and not empty");
}

Map map_from(const Checks& check, const Tensor& volume, const Tensor& factors, const Tensor& leaks,
             int64_t activation) {
  check(0 <= activation && activation < std::ssize(kActivationNames), "there is no activation ",
        activation);
  const int64_t batch = volume.size(0), channels = volume.size(1);
  Map map;
  map.channels = channels, map.activation = static_cast<Activation>(activation);
  dispatch_wide_float(check, "factors", volume.scalar_type(), [&]<class T>() {
    if (factors.numel() > 0) {
      check_operand(check, "factors", factors, {3, batch, channels}, volume.scalar_type(), volume);
      const Sizes strides = factors.strides();
      for (int64_t row = 0;
           std::vector<double>* values : {&map.centres, &map.slopes, &map.constants}) {
        const T* const first = read<T>(factors) + row++ * strides[0];
        values->resize(batch * channels);
        for (int64_t i = 0; i < batch * channels; ++i)
          (*values)[i] = first[i / channels * strides[1] + i % channels * strides[2]];
      }
    }
    if (map.activation == Activation::kLeaky || map.activation == Activation::kElu) {
      const bool shared = leaks.numel() == 1;
      check_operand(check, "leaks", leaks, {shared ? 1 : channels}, volume.scalar_type(), volume);
      const T* const first = read<T>(leaks);
      const int64_t stride = shared ? 0 : leaks.stride(0);
      map.leaks.resize(channels);
      for (int64_t c = 0; c < channels; ++c) map.leaks[c] = first[c * stride];
    }
  });
  return map;
}

void add_word(std::string& words, const std::string& word) {
  if (word.empty() || words.find(word) != std::string::npos) return;
  words += (words.empty() ? "" : " + ") + word;
}

void add_words(std::string& words, const Map& map) {
  if (map.is_affine()) add_word(words, "norm");
  add_word(words, kActivationNames[static_cast<int>(map.activation)]);
}

}  // namespace

Source::Source(const Checks& check, const char* name, const Tensors& tensors, Sizes steps) {
  check(!tensors.empty() && tensors.size() % 3 == 0 && steps.size() == tensors.size() / 3 * 4, name,
        " must have three tensors and four steps for each piece");
  first_ = tensors[0];
  int64_t channels = 0, planar_channels = 0;
  for (size_t i = 0; i < tensors.size() / 3; ++i) {
    const Tensor& stored = tensors[3 * i];
    check_stored(check, name, stored, first_);
    Piece piece{volume_from(stored),
                channels,
                {},
                map_from(check, stored, tensors[3 * i + 1], tensors[3 * i + 2], steps[4 * i])};
    channels += stored.size(1);
    planar_channels += piece.stored.strides[2] == 1 ? stored.size(1) : 0;
    std::array<int64_t, 5> shape{stored.size(0), channels};
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t repeats = piece.repeats[axis] = steps[4 * i + 1 + axis];
      check(0 < repeats && repeats <= kMostRepeats, "repeats must be from 1 to 64, got ", repeats);
      shape[2 + axis] = checked_product(check, {repeats, stored.size(2 + axis)});
    }
    shape_[1] = channels;
    check(i == 0 || shape == shape_, "the pieces of ", name, " must differ only in their channels");
    shape_ = shape;
    seam_.pieces.push_back(std::move(piece));
  }
  const bool planar = 2 * planar_channels > channels;
  const int64_t item = checked_product(check, Sizes(shape_.data() + 1, 4)),
                voxel = planar ? 1 : channels;
  volume_ = {.element = seam_.pieces[0].stored.element,
             .batch = shape_[0],
             .batch_stride = item,
             .channels = channels,
             .channel_stride = planar ? item / channels : 1,
             .size = {shape_[2], shape_[3], shape_[4]},
             .strides = {shape_[3] * shape_[4] * voxel, shape_[4] * voxel, voxel},
             .fused = {&seam_}};
}

bool Source::is_stored() const {
  const Piece& piece = seam_.pieces[0];
  return seam_.pieces.size() == 1 && piece.map.is_identity() && volume_of(piece.repeats) == 1;
}

void Source::note_work() const {
  if (!notes::wanted) return;
  std::string words;
  for (const Piece& piece : seam_.pieces) {
    add_words(words, piece.map);
    if (volume_of(piece.repeats) > 1) add_word(words, "upsample");
  }
  if (seam_.pieces.size() > 1) add_word(words, "cat");
  if (!words.empty()) note("in: " + words);
}

Target::Target(const Checks& check, const Tensors& piece, int64_t activation,
               const Tensors& residual, Sizes residual_steps, bool measures)
    : check_(check), measures_(measures) {
  check(piece.size() == 3, "target must have three tensors");
  tensor_ = piece[0];
  check_stored(check, "target", tensor_, tensor_);
  volume_ = volume_from(tensor_);
  check(is_dense(check, tensor_, false) || is_dense(check, tensor_, true), "target must be dense");
  seam_.map = map_from(check, tensor_, piece[1], piece[2], activation);
  if (!residual.empty()) {
    seam_.residual = &residual_.emplace(check, "residual", residual, residual_steps).fused();
    check_operand(check, "target", tensor_, residual_->shape(), residual[0].scalar_type(),
                  residual[0]);
  }
  if (measures && volume_.voxels() >= kFewestGatheredVoxels) seam_.moments = &moments_;
  if (!seam_.map.is_identity() || seam_.residual || seam_.moments) volume_.fused.seam = &seam_;
}

Tensor Target::moments() {
  if (!measures_) return empty(check_, {0}, ScalarType::Double);
  const int64_t batch = volume_.batch, channels = volume_.channels;
  const Tensor result = empty(check_, {2, batch, channels}, ScalarType::Double);
  double *const means = write<double>(result), *const variances = means + batch * channels;
  if (moments_.finish(volume_, means, variances)) return result;
  const PlaneShape shape{batch, channels, volume_of(volume_.size),
                         !is_dense(check_, tensor_, false)};
  dispatch_wide_float(check_, "target", tensor_.scalar_type(), [&]<class T>() {
    Norm<T>::measure({shape, channels, false}, read<T>(tensor_), means, variances);
  });
  return result;
}

void Target::note_work() const {
  if (!notes::wanted) return;
  std::string words;
  add_words(words, seam_.map);
  if (residual_) add_word(words, "residual");
  if (measures_) add_word(words, "statistics");
  if (!words.empty()) note("out: " + words);
}

}  // namespace torchops
