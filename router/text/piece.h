// A stretch of text on its way through the tokenizer, and where it came from.
#ifndef NYBBLE_ROUTER_TEXT_PIECE_H_
#define NYBBLE_ROUTER_TEXT_PIECE_H_

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "router/text/encoding.h"

namespace nybble {

struct Piece {
  std::string_view text;  // Valid UTF-8.
  // For each byte, the input character that it stems from. Empty unless spans were asked for.
  std::span<const ByteSpan> origins;
  size_t opening_bytes = 0;  // How many stem from the first character of the whole input.

  bool starts_input() const { return opening_bytes > 0; }

  Piece Slice(size_t start, size_t stop) const {
    return {.text = text.substr(start, stop - start),
            .origins = origins.empty() ? origins : origins.subspan(start, stop - start),
            .opening_bytes = std::clamp(opening_bytes, start, stop) - start};
  }
};

// Receives the non-empty parts of a piece in order. A part is valid during the call only.
using PieceSink = absl::FunctionRef<absl::Status(Piece)>;

// Owns a piece that a stage has rewritten.
struct PieceBuffer {
  std::string text;
  std::vector<ByteSpan> origins;
  size_t opening_bytes = 0;

  // Gives the bytes appended to `text` since the last call the origin of `source`'s byte `offset`.
  void Attribute(Piece source, size_t offset) {
    if (!source.origins.empty()) origins.resize(text.size(), source.origins[offset]);
    if (offset < source.opening_bytes) opening_bytes = text.size();
  }

  void Append(Piece piece) {
    if (piece.starts_input()) opening_bytes = text.size() + piece.opening_bytes;
    text.append(piece.text);
    origins.insert(origins.end(), piece.origins.begin(), piece.origins.end());
  }

  void Clear() {
    text.clear();
    origins.clear();
    opening_bytes = 0;
  }

  Piece view() const { return {.text = text, .origins = origins, .opening_bytes = opening_bytes}; }
};

// The prefix stems from the first character of `piece`, which must have one.
inline PieceBuffer Prefixed(std::string_view prefix, Piece piece) {
  PieceBuffer result{.text = std::string(prefix)};
  result.Attribute(piece, 0);
  result.Append(piece);
  return result;
}

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_PIECE_H_
