// The fields of a line of an ARPA file. Nothing here depends on the locale.
#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "core/scalar.h"

namespace torchops {

// Only these: NeMo's tokens are letters such as U+0085 and U+00A0.
constexpr bool is_gap(char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }
constexpr bool is_digit(char byte) { return '0' <= byte && byte <= '9'; }

// Cuts the next field from `line`. It is empty if there is none.
constexpr std::string_view next_field(std::string_view& line) {
  size_t begin = 0;
  while (begin < line.size() && is_gap(line[begin])) ++begin;
  size_t end = begin;
  while (end < line.size() && !is_gap(line[end])) ++end;
  const std::string_view field(line.data() + begin, end - begin);
  line.remove_prefix(end);
  return field;
}

constexpr bool skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

// Appends the digits that `text` starts with to `value`, and returns how many.
constexpr int take_digits(std::string_view& text, double& value) {
  size_t count = 0;
  for (; count < text.size() && is_digit(text[count]); ++count)
    value = 10 * value + (text[count] - '0');
  text.remove_prefix(count);
  return count;
}

// Up to 15 digits are exact in a double, and so is their divisor: one rounding, far below a
// float's.
inline std::optional<float> as_number(std::string_view text) {
  static constexpr auto kPowersOfTen = [] {
    std::array<double, 23> powers{1};
    for (size_t k = 1; k < powers.size(); ++k) powers[k] = 10 * powers[k - 1];
    return powers;
  }();
  const auto take_sign = [&] { return skip(text, "-") ? -1 : (skip(text, "+"), 1); };
  const int sign = take_sign();
  double digits = 0, exponent = 0;
  const int whole = take_digits(text, digits);
  const int decimals = skip(text, ".") ? take_digits(text, digits) : 0;
  if (whole + decimals == 0) {
    for (const char* name : {"inf", "Inf", "INF", "infinity", "Infinity"}) {
      if (text == name) return sign * kInfinity<float>;
    }
    return {};
  }
  if (skip(text, "e") || skip(text, "E")) {
    const int direction = take_sign();
    if (take_digits(text, exponent) == 0) return {};
    exponent *= direction;
  }
  const double shift = decimals - exponent;
  const bool is_usual = 0 <= shift && shift < kPowersOfTen.size();
  const double value = digits / (is_usual ? kPowersOfTen[int(shift)] : std::pow(10.0, shift));
  if (!text.empty() || std::isnan(value)) return {};
  return sign * value;
}

}  // namespace torchops
