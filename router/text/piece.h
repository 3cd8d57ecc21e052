// A stretch of text on its way through the tokenizer, and where it came from.
#ifndef NYBBLE_ROUTER_TEXT_PIECE_H_
#define NYBBLE_ROUTER_TEXT_PIECE_H_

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

  Piece Slice(size_t start, size_t stop) const {
    return {.text = text.substr(start, stop - start),
            .origins = origins.empty() ? origins : origins.subspan(start, stop - start)};
  }
};

// Receives the non-empty parts of a piece in order. A part is valid during the call only.
using PieceSink = absl::FunctionRef<absl::Status(Piece)>;

// Owns a piece that a stage has rewritten.
struct PieceBuffer {
  std::string text;
  std::vector<ByteSpan> origins;

  // Gives the bytes appended to `text` since the last call the origin of `source`'s byte `offset`.
  void Attribute(Piece source, size_t offset) {
    if (!source.origins.empty()) origins.resize(text.size(), source.origins[offset]);
  }

  void Append(Piece piece) {
    text.append(piece.text);
    origins.insert(origins.end(), piece.origins.begin(), piece.origins.end());
  }

  Piece view() const { return {.text = text, .origins = origins}; }
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_PIECE_H_
