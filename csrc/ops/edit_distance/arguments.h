// The edit distance's checks, for either device.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "ops/edit_distance/edit_distance.h"

namespace torchops {

inline constexpr Checks kEditDistance{"edit_distance"};

// The hypotheses or the references.
struct TokenArgument {
  const char *name, *lengths_name;
  const Tensor& tokens;
  const OptionalTensor& lengths;

  int64_t batch() const { return tokens.size(0); }
  int64_t width() const { return tokens.size(1); }
  std::vector<int64_t> lengths_on_host() const;
};

// Checked as far as shapes and dtypes go.
struct EditArguments {
  EditArguments(const Tensor& hypotheses, const Tensor& references,
                const OptionalTensor& hypothesis_lengths, const OptionalTensor& reference_lengths);

  TokenArgument hypotheses, references;
};

// Tokens and lengths read on the host, checked, and as int64.
class HostTokens {
 public:
  explicit HostTokens(const TokenArgument& argument);

  TokenRows rows() const;

 private:
  std::vector<int64_t> lengths_;
  Tensor tokens_;
};

}  // namespace torchops
