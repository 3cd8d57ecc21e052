// Finds a model's chat template.

#ifndef NYBBLE_ROUTER_TEXT_CHAT_TEMPLATE_FILES_H_
#define NYBBLE_ROUTER_TEXT_CHAT_TEMPLATE_FILES_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/model/source/model_source.h"
#include "router/text/chat/chat_template.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::chat {

// The values of the flags of these names. Empty if not given.
struct TemplateOptions {
  std::string chat_template;  // A file, or the template itself.
  std::string tokenizer_config_path;
  std::string chat_format;
  std::string reasoning_format;
};

// Takes the first there is of --chat-template, --tokenizer-config-path and the model's own
// template. A fault in what a flag names is an error. A fault in the model's own files shows only
// in the template's status, so that plain prompts still work.
absl::StatusOr<ChatTemplate> LoadChatTemplate(const TemplateOptions& options,
                                              const source::ModelSource& model,
                                              const text::Tokenizer& tokenizer);

}  // namespace nybble::chat

#endif  // NYBBLE_ROUTER_TEXT_CHAT_TEMPLATE_FILES_H_
