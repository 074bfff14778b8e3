// How tokens join into words. The rules themselves are in torchops/text/vocabulary.py, which hands
// them over as tables.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace torchops {

// What the text ends in, or what a token begins with. See torchops/text/scripts.py.
enum Edge : uint8_t { kSpace, kLetter, kUnspaced, kIdeograph, kInside, kUnsure, kClosed, kEdges };

// The ways in which a token may follow the text. Where there are two, the search tries both.
enum Joint : uint8_t {
  kJoins = 1,       // it goes on with the word
  kParts = 2,       // it starts another
  kJoinsKnown = 4,  // it goes on with the word, if a known word does so
};

// A delimiter is a space without text. Any other token without text counts as a blank.
struct Token {
  std::string text;  // in UTF-8, and perhaps only a part of a letter
  Edge front;
  bool ends_word;
  int32_t number;  // in a model of tokens, or -1 if that passes it over

  bool is_silent() const { return text.empty() && front != kSpace; }
};

struct Spelling {
  struct Script {
    char32_t first, last;
    Edge edge;
  };

  std::vector<Token> tokens;  // per class
  int32_t blank;
  std::array<std::array<uint8_t, kEdges>, kEdges> joints;  // by the text's edge, then the token's
  std::vector<Script> scripts;  // those without spaces, if the tokens can spell any

  // Of the letter with these bytes, the first of them highest.
  Edge edge_of(uint32_t bytes) const {
    char32_t code = bytes < 0x80 ? bytes : 0;
    if (bytes >= 0x80) {
      const int count = bytes >> 24 ? 4 : bytes >> 16 ? 3 : 2;
      code = bytes >> 8 * (count - 1) & 0x7f >> count;
      for (int k = count - 2; k >= 0; --k) code = code << 6 | (bytes >> 8 * k & 0x3f);
    }
    for (const Script& script : scripts) {
      if (script.first <= code && code <= script.last) return script.edge;
    }
    return kLetter;
  }
};

// Whether the bytes, the first of them highest, are all of a letter. Stray ones count as one.
constexpr bool is_whole_letter(uint32_t bytes) {
  return bytes >> 24   ? true
         : bytes >> 16 ? bytes >> 16 < 0xf0
         : bytes >> 8  ? bytes >> 8 < 0xe0
                       : bytes < 0xc0;
}
constexpr bool continues_letter(uint8_t byte) { return (byte & 0xc0) == 0x80; }

}  // namespace torchops
