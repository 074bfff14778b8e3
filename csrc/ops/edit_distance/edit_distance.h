// The Levenshtein distance, by Myers' bit-parallel algorithm.
//
// D[i][j] is the distance between the first i tokens of the pattern, the shorter sequence, and the
// first j of the text. Neighbouring entries differ by at most 1, so a word of bits holds a stretch
// of a column, and a dozen word operations take it to the next column.
#pragma once

#include "core/scalar.h"
#include "cpu/isa.h"

namespace torchops {

// D[i][j] - D[i][j - 1] along the row between two words.
enum Carry : uint8_t { kRises = 1, kFalls = 2 };

// `Rows` rows of a column, or with a vector for Word that many in each lane.
template <class Word, int Rows>
struct ColumnBits {
  Word rises = ~Word{}, falls{};  // bit i: whether D[i + 1][j] is above or below D[i][j]

  // Moves on by one text token, which equals the pattern's at the bits of `matches`. Takes the
  // Carry above the first row, and returns the one below the last.
  [[gnu::always_inline]] TORCHOPS_HOST_DEVICE Word advance(Word matches, Word carry) {
    const Word rise_above = carry & 1, fall_above = carry >> 1;
    // Where D equals its upper left neighbour: the sum spreads a match down a run of rises.
    const Word seeds = matches | fall_above;
    const Word level = (((seeds & rises) + rises) ^ rises) | seeds | falls;
    const Word row_rises = falls | ~(level | rises), row_falls = level & rises;
    const Word rises_above = row_rises << 1 | rise_above;
    rises = row_falls << 1 | fall_above | ~(level | rises_above);
    falls = level & rises_above;
    return (row_rises >> (Rows - 1) & 1) | (row_falls >> (Rows - 2) & 2);
  }
};

struct TokenRows {
  const int64_t* tokens;
  int64_t width, stride;
  const int64_t* lengths;  // (batch), or null: each row ends at its first negative token
};

struct EditDistance {
  int64_t batch;
  TokenRows hypotheses, references;
  int64_t* distances;  // (batch) out
};

TORCHOPS_CPU_KERNELS(void edit_distance(const EditDistance& problem);)

}  // namespace torchops
