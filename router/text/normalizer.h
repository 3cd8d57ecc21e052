// Rewrites text before it is cut into words.
#ifndef NYBBLE_ROUTER_TEXT_NORMALIZER_H_
#define NYBBLE_ROUTER_TEXT_NORMALIZER_H_

#include "absl/status/statusor.h"
#include "router/text/field.h"
#include "router/text/piece.h"

namespace nybble {

class Normalizer {
 public:
  static absl::StatusOr<Normalizer> Read(const Field& field);

  // Returns `piece` itself or a view of `storage`.
  Piece Apply(Piece piece, PieceBuffer& storage) const;

 private:
  bool nfc_ = false;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_NORMALIZER_H_
