#include "router/text/normalizer.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "router/text/nfc.h"

namespace nybble {

absl::StatusOr<Normalizer> Normalizer::Read(const Field& field) {
  Normalizer normalizer;
  ABSL_RETURN_IF_ERROR(
      field.ForEachStage("normalizers", [&](std::string_view type, const Field& stage) {
        if (type != "NFC") return stage.Unsupported(Quoted(type));
        normalizer.nfc_ = true;
        return absl::OkStatus();
      }));
  return normalizer;
}

Piece Normalizer::Apply(Piece piece, PieceBuffer& storage) const {
  if (!nfc_ || std::ranges::all_of(piece.text, absl::ascii_isascii)) return piece;
  storage = ToNfc(piece);
  return storage.view();
}

}  // namespace nybble
