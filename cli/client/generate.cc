// `nybble generate`.
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/client/generate_flags.h"
#include "cli/client/printing.h"
#include "cli/client/prompt.h"
#include "cli/client/remote.h"
#include "cli/client/tgi_json.h"
#include "cli/commands.h"
#include "common/base/printable.h"
#include "common/launch/flag_values.h"

namespace nybble::cli {
namespace {

struct GenerateOptions {
  Remote remote;
  std::string prompt;
  bool chat = false;
  std::string system;
  Chat settings;  // Without messages.
  bool json = false;
  Parameters parameters;
};

launch::Command Describe(GenerateOptions& options) {
  launch::Command command{
      .name = "nybble generate",
      .summary =
          "Streams a running server's continuation of a prompt, or its answer to a question.",
      .flags = {{"PROMPT", launch::TextValue(options.prompt, "TEXT"),
                 "The text to continue, or - to read it from standard input"},
                {"--chat", launch::Switch(options.chat),
                 "Ask PROMPT as a question, through the model's chat template"},
                {"--system", launch::TextValue(options.system, "TEXT"),
                 "Instructions that come before the question; implies --chat"},
                {"--json", launch::Switch(options.json),
                 "Print the object that TGI's /generate returns with details"}},
      .footer = "Put -- before a prompt that begins with a dash."};
  command.Add(options.remote.Flags());
  command.Add(ParameterFlags(options.parameters));
  command.Add(ReasoningFlags(options.settings));
  command.Add(GenerateOnlyFlags(options.parameters));
  return command;
}

absl::StatusOr<Prompt> MakePrompt(const GenerateOptions& options) {
  std::string text = options.prompt;
  if (text == "-") {
    ABSL_ASSIGN_OR_RETURN(text, ReadPrompt(std::cin));
  }
  if (text.empty()) {
    return absl::InvalidArgumentError(
        "there is no prompt; give one in quotes, or give - and pipe it in");
  }
  if (!IsUtf8(text)) return absl::InvalidArgumentError("the prompt is not UTF-8; convert it");
  Chat chat = options.settings;
  const bool sets_reasoning = !chat.reasoning_effort.empty() || chat.reasoning_budget;
  if (!options.chat && options.system.empty() && !sets_reasoning) return text;
  if (!options.system.empty()) chat.messages.push_back({"system", options.system});
  chat.messages.push_back({"user", std::move(text)});
  return chat;
}

// A script that reads the output must not take half of a constrained answer for a whole one.
absl::Status CheckWhole(const Response& response, const Parameters& parameters) {
  const bool is_constrained = parameters.json_schema || parameters.json_object ||
                              parameters.regex || !parameters.allowed_texts.empty() ||
                              parameters.ebnf;
  if (!is_constrained || response.finish_reason != FinishReason::kLength) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("the answer was cut at ", response.generated_tokens,
                                            " tokens, and so may not meet its constraint"));
}

absl::Status PrintAnswers(const Prompt& prompt, GenerateOptions& options) {
  const Client client = options.remote.Connect();
  Parameters& parameters = options.parameters;
  if (!options.json && parameters.n == 1) {
    Message said;
    ABSL_ASSIGN_OR_RETURN(const Response response,
                          PrintStream(client.GenerateStream(prompt, parameters), said));
    return CheckWhole(response, parameters);
  }
  if (options.json) parameters.include_stop_sequence = true;  // As TGI does.
  ABSL_ASSIGN_OR_RETURN(Response first, client.Generate(prompt, parameters));
  std::vector<Response> choices = std::exchange(first.other_choices, {});
  choices.insert(choices.begin(), std::move(first));
  absl::Status outcome;
  for (const Response& choice : choices) {
    ABSL_RETURN_IF_ERROR(options.json ? Print(ToTgiJson(choice) + "\n") : PrintResponse(choice));
    if (!options.json) outcome.Update(CheckWhole(choice, parameters));
  }
  return outcome;
}

}  // namespace

absl::Status RunGenerate(const std::vector<std::string>& arguments) {
  GenerateOptions options;
  ABSL_ASSIGN_OR_RETURN(const launch::Parsed parsed,
                        launch::ParseCommandLine(Describe(options), arguments));
  if (parsed == launch::Parsed::kAnswered) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Prompt prompt, MakePrompt(options));
  return options.remote.Explain(PrintAnswers(prompt, options));
}

}  // namespace nybble::cli
