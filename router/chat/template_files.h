// Finds a model's chat template.
#ifndef NYBBLE_ROUTER_CHAT_TEMPLATE_FILES_H_
#define NYBBLE_ROUTER_CHAT_TEMPLATE_FILES_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "router/chat/chat_template.h"
#include "router/text/tokenizer.h"

namespace nybble {

// Takes the first there is of --chat-template, --tokenizer-config-path, and the model's
// chat_template.jinja and tokenizer_config.json. A fault in what a flag names is an error. One in
// the model's own files shows only in the template's status, so plain prompts still work.
absl::StatusOr<ChatTemplate> LoadChatTemplate(const ServeOptions& options,
                                              const std::filesystem::path& model_folder,
                                              const Tokenizer& tokenizer);

}  // namespace nybble

#endif  // NYBBLE_ROUTER_CHAT_TEMPLATE_FILES_H_
