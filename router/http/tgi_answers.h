// Writes the responses of TGI's routes.
#ifndef NYBBLE_ROUTER_HTTP_TGI_ANSWERS_H_
#define NYBBLE_ROUTER_HTTP_TGI_ANSWERS_H_

#include <cstddef>
#include <memory>
#include <string>

#include "router/api/events.h"
#include "router/http/generate_call.h"
#include "router/http/served_model.h"
#include "router/json/writer.h"

namespace nybble {

struct TgiAnswerOptions {
  bool details = false;
  bool in_list = false;     // A whole answer is the one item of a list.
  std::string text_prefix;  // The prompt, for `return_full_text`.
  size_t input_characters = 0;
};

std::unique_ptr<AnswerFormat> MakeTgiFormat(TgiAnswerOptions options, const ServedModel& model);

// At most `keep` tokens, with their spans: as in generating, any BOS and then the last ones.
void WriteTgiTokenized(const Tokenized& result, size_t keep, JsonWriter& json);

void WriteTgiInfo(const ServerInfo& info, JsonWriter& json);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_TGI_ANSWERS_H_
