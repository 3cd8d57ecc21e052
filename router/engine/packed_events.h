// Keeps the events of an answer that is not streamed, until it is written.
#ifndef NYBBLE_ROUTER_ENGINE_PACKED_EVENTS_H_
#define NYBBLE_ROUTER_ENGINE_PACKED_EVENTS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/token_id.h"
#include "common/protocol/scored_token.h"
#include "router/engine/events.h"

namespace nybble::engine {

// The events of one choice, in 20 bytes each besides their texts and alternatives. Reasoning and
// calls are kept only in the summary.
class PackedEvents {
 public:
  // Returns about how many bytes the event adds.
  size_t Append(TokenEvent event);

  std::vector<TokenEvent> Unpack() &&;

 private:
  struct Token {
    TokenId id;
    float logprob;
    uint32_t text_bytes;
    uint32_t token_text_bytes;
    uint16_t alternatives;
    bool has_logprob;
    bool special;
  };

  int choice_ = 0;
  std::vector<Token> tokens_;
  std::string texts_;  // Each event's text, and then its token's.
  std::vector<TokenLogprob> alternatives_;
  std::unique_ptr<PromptEcho> echo_;            // The first event's.
  std::unique_ptr<GenerationSummary> summary_;  // The last event's, as is `ends_request_`.
  bool ends_request_ = false;
};

}  // namespace nybble::engine

#endif  // NYBBLE_ROUTER_ENGINE_PACKED_EVENTS_H_
