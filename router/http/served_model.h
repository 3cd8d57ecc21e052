// What answers say about the model.
#ifndef NYBBLE_ROUTER_HTTP_SERVED_MODEL_H_
#define NYBBLE_ROUTER_HTTP_SERVED_MODEL_H_

#include <cstdint>
#include <string>

#include "router/api/server_info.h"
#include "router/text/tokenizer.h"

namespace nybble {

// It outlives every call of an AnswerFormat.
struct ServedModel {
  ServerInfo info;
  const Tokenizer& tokenizer;
  int64_t start_time = 0;  // Unix seconds.
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_SERVED_MODEL_H_
