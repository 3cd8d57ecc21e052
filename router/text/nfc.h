// Unicode's composed normal form, keeping track of where each character came from.
#ifndef NYBBLE_ROUTER_TEXT_NFC_H_
#define NYBBLE_ROUTER_TEXT_NFC_H_

#include "router/text/piece.h"

namespace nybble {

// Takes O(n log n) time even for a long run of combining marks, unlike utf8proc_NFC.
PieceBuffer ToNfc(Piece piece);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_NFC_H_
