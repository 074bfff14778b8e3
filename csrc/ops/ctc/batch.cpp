#include "ops/ctc/batch.h"

#include <numeric>

#include "core/discrete.h"

namespace torchops {
namespace {

std::vector<int64_t> count_labels(const Checks& check, const Tensor& targets,
                                  const DiscreteInput& labels, const OptionalTensor& lengths,
                                  int64_t batch) {
  const bool padded = targets.dim() == 2;
  const int64_t width = targets.size(-1);
  std::vector<int64_t> counts = read_lengths(check, "target_lengths", lengths, batch, width);
  if (!lengths) {
    check(padded || batch == 1, "concatenated targets need target_lengths");
    for (int64_t b = 0; b < batch; ++b) {
      counts[b] = 0;
      while (counts[b] < width && labels[b * width + counts[b]] >= 0) ++counts[b];
    }
  } else if (!padded) {
    const int64_t total = std::reduce(counts.begin(), counts.end());
    check(total == width, "target_lengths must add up to the ", width,
          " concatenated targets, got ", total);
  }
  return counts;
}

}  // namespace

CtcBatch::CtcBatch(const Checks& check, const Tensor& log_probs, const Tensor& targets,
                   const OptionalTensor& input_lengths, const OptionalTensor& target_lengths,
                   int64_t blank, bool batch_first)
    : scores(log_probs), batch_first_(batch_first) {
  check_rank(check, "log_probs", log_probs, 3, batch_first ? "(B, T, C)" : "(T, B, C)");
  frames = log_probs.size(batch_first ? 1 : 0);
  size = log_probs.size(batch_first ? 0 : 1);
  classes = log_probs.size(2);
  check.index(-classes <= blank && blank < classes, "blank must be one of the ", classes,
              " classes, got ", blank);
  check(classes >> 31 == 0, "log_probs must have fewer than 2^31 classes, got ", classes);
  if (blank < 0) blank += classes;
  const bool padded = targets.dim() == 2;
  check(targets.dim() == 1 || (padded && targets.size(0) == size), "targets must have shape (",
        size, ", L), or one axis if concatenated, got ", ShowSizes{targets.sizes()});
  check_resolution(check, "targets", targets.scalar_type(), classes);
  scores = with_contiguous_rows(check, log_probs);

  const DiscreteInput labels(check, "targets", targets);
  const auto lengths = read_lengths(check, "input_lengths", input_lengths, size, frames);
  const auto counts = count_labels(check, targets, labels, target_lengths, size);
  const int64_t slots = std::min(checked_product(check, {size, classes}), targets.numel() + size);
  saved_size = checked_product(check, {frames, CtcSequence::kPosteriors * size + slots});

  label_slots_.resize(std::reduce(counts.begin(), counts.end()));
  alphabets_.resize(label_slots_.size() + size);
  sequences.reserve(size);
  std::vector<int32_t> slot_of(label_slots_.empty() ? 0 : classes);  // 0 until a label is seen
  int64_t earlier_labels = 0, first_record = 0;
  for (int64_t b = 0; b < size; ++b) {
    int64_t* label_slots = label_slots_.data() + earlier_labels;
    int64_t* alphabet = alphabets_.data() + earlier_labels + b;
    int64_t alphabet_size = 0;
    alphabet[alphabet_size++] = blank;
    const int64_t first = padded ? b * targets.size(1) : earlier_labels;
    for (int64_t i = 0; i < counts[b]; ++i) {
      const int64_t label = labels[first + i];
      check.index(0 <= label && label < classes, labels.place(first + i), " must be one of the ",
                  classes, " classes, got ", label);
      check(label != blank, labels.place(first + i), " must not be the blank, got ", label);
      if (slot_of[label] == 0) {
        slot_of[label] = alphabet_size;
        alphabet[alphabet_size++] = label;
      }
      label_slots[i] = slot_of[label];
    }
    for (int64_t slot = 1; slot < alphabet_size; ++slot) slot_of[alphabet[slot]] = 0;
    sequences.push_back(
        {lengths[b], counts[b], alphabet_size, label_slots, alphabet, first_record});
    first_record = sequences.back().record(lengths[b]);
    earlier_labels += counts[b];
  }
}

}  // namespace torchops
