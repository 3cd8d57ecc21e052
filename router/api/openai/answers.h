// Writes the responses of OpenAI's routes.
#ifndef NYBBLE_ROUTER_API_OPENAI_ANSWERS_H_
#define NYBBLE_ROUTER_API_OPENAI_ANSWERS_H_

#include <memory>
#include <string>
#include <vector>

#include "common/base/json_writer.h"
#include "router/api/http/generate_call.h"
#include "router/api/http/served_model.h"
#include "router/api/openai/prompt.h"

namespace nybble::openai {

struct OpenAiAnswerOptions {
  bool is_chat = false;
  bool shows_reasoning = true;
  bool stream = false;
  int sequences = 1;  // For each prompt, of which
  int choices = 1;    // this many of the best are returned.
  bool logprobs = false;
  bool skip_special_tokens = true;
  bool stream_usage = false;   // A last event has the request's.
  bool running_usage = false;  // Each event has its choice's so far.
  bool echo = false;
  bool prompt_only = false;  // `max_tokens` is 0, so the one token that was generated is dropped.
  std::vector<SentPrompt> prompts;  // Of a completion.
  std::string adapter_id;
};

std::unique_ptr<http_api::AnswerFormat> MakeOpenAiFormat(OpenAiAnswerOptions options,
                                                         const http_api::ServedModel& model);

// An entry of /v1/models: an adapter or, with an empty id, the model itself.
void WriteOpenAiModel(const http_api::ServedModel& model, const std::string& adapter_id,
                      JsonWriter& json);

}  // namespace nybble::openai

#endif  // NYBBLE_ROUTER_API_OPENAI_ANSWERS_H_
