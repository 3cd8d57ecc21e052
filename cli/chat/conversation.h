// The history of a chat, kept within the model's context.
#ifndef NYBBLE_CLI_CHAT_CONVERSATION_H_
#define NYBBLE_CLI_CHAT_CONVERSATION_H_

#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nybble/client.h"

namespace nybble::cli {

class Conversation {
 public:
  // `opening` has the settings of every request, and any messages that precede the turns.
  Conversation(Client client, Info server, Chat opening, Parameters parameters)
      : client_(std::move(client)),
        server_(std::move(server)),
        opening_(std::move(opening)),
        parameters_(std::move(parameters)) {}

  // Prints the answer. What there is of it stays in the history, also after `stop`.
  absl::Status Ask(const std::string& question, const std::stop_token& stop);

  void Clear() { turns_.clear(); }

 private:
  struct Turn {
    std::string question;
    Message answer;  // With its reasoning apart, which the chat template shows or leaves out.
  };

  // The opening, the turns from `first_turn` on, and `question`.
  Chat MakeChat(size_t first_turn, const std::string& question) const;

  Client client_;
  Info server_;
  Chat opening_;
  Parameters parameters_;
  std::vector<Turn> turns_;
};

}  // namespace nybble::cli

#endif  // NYBBLE_CLI_CHAT_CONVERSATION_H_
