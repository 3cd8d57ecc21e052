#include "router/engine/reply_plan.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "router/engine/field_checks.h"
#include "router/text/chat/history.h"
#include "router/text/parsers/reply_grammar.h"

namespace nybble::engine {
namespace {

using Mode = chat::ToolChoice::Mode;
using parsers::ReplyStart;

static_assert(chat::kMaxToolNameBytes == parsers::kMaxNameBytes);

absl::Status CheckToolName(size_t index, std::string_view name) {
  if (!name.empty() && name.size() <= chat::kMaxToolNameBytes &&
      std::ranges::all_of(name, parsers::IsNameByte)) {
    return absl::OkStatus();
  }
  return InvalidField(absl::StrCat("tools[", index, "].name"), "must have from 1 to ",
                      chat::kMaxToolNameBytes,
                      " bytes, and no white space, brackets, double quotes, commas or backslashes");
}

// The names to which the choice limits the calls, if it does.
std::span<const std::string> ChosenNames(const chat::ToolChoice& choice) {
  if (choice.mode == Mode::kNone) return {};
  return choice.mode == Mode::kNamed ? std::span(&choice.name, 1) : std::span(choice.allowed);
}

absl::StatusOr<std::vector<parsers::ToolSpec>> CallableTools(const chat::Chat& chat,
                                                             const parsers::CallFormat* format) {
  std::vector<parsers::ToolSpec> tools;
  if (chat.tool_choice.mode == Mode::kNone) return tools;
  const std::span<const std::string> names = ChosenNames(chat.tool_choice);
  const absl::flat_hash_set<std::string_view> chosen(names.begin(), names.end());
  size_t bytes = 0;
  for (size_t i = 0; i < chat.tools.size(); ++i) {
    const chat::Tool& tool = chat.tools[i];
    if (!chosen.empty() && !chosen.contains(tool.name)) continue;
    ABSL_ASSIGN_OR_RETURN(Json schema, chat::ReadSchema(tool, i));
    ABSL_ASSIGN_OR_RETURN(parsers::ToolSpec spec,
                          parsers::MakeToolSpec(tool.name, std::move(schema), format->notation,
                                                tool.strict ? grammar::Strictness::kStrict
                                                            : grammar::Strictness::kLenient,
                                                absl::StrCat("tools[", i, "].parameters")));
    bytes += spec.arguments.dump().size();
    if (bytes > grammar::kMaxGrammarBytes) {
      return InvalidField("tools", "make a grammar of more than the limit of ",
                          grammar::kMaxGrammarBytes >> 20, " MiB");
    }
    tools.push_back(std::move(spec));
  }
  return tools;
}

// Not every template can turn reasoning off, so the effort "none" is a budget too.
std::optional<int> BudgetOf(const chat::Chat& chat) {
  if (chat.reasoning_effort != "none") return chat.reasoning_budget;
  const absl::StatusOr<Json> variables = ParseRequestJson(chat.chat_template_kwargs, "");
  const bool is_overruled =
      variables.ok() && (variables->contains("reasoning_effort") ||
                         variables->value("enable_thinking", Json(false)) != Json(false));
  return is_overruled ? chat.reasoning_budget : 0;
}

ReplyStart StartWithin(std::string_view message, const parsers::ReasoningFormat* reasoning) {
  if (reasoning == nullptr) return ReplyStart::kInText;
  const size_t begin = message.rfind(reasoning->begin);
  const bool is_open =
      begin != std::string_view::npos && !absl::StrContains(message.substr(begin), reasoning->end);
  return is_open ? ReplyStart::kInReasoning : ReplyStart::kInText;
}

ReplyStart StartAfter(std::span<const TokenId> prompt, const parsers::ReasoningFormat& reasoning,
                      const text::Tokenizer& tokenizer) {
  constexpr size_t kTailTokens = 64;  // Enough for any marker, even if a byte is a token.
  std::string tail;
  for (const TokenId id : prompt.last(std::min(prompt.size(), kTailTokens))) {
    tail += tokenizer.TokenBytes(id);
  }
  absl::StripTrailingAsciiWhitespace(&tail);
  if (tail.ends_with(reasoning.begin)) return ReplyStart::kInReasoning;
  // gpt-oss ends every message as it ends its reasoning.
  const bool is_closed = tail.ends_with(reasoning.end) && !reasoning.channels;
  return is_closed ? ReplyStart::kAfterReasoning : ReplyStart::kFresh;
}

absl::StatusOr<grammar::ReasoningBudget> MakeBudget(int tokens, const parsers::ReplySpec& spec,
                                                    bool has_format,
                                                    const text::Tokenizer& tokenizer) {
  const parsers::ReasoningFormat& reasoning = *spec.format.reasoning;
  // Without a format to lead it to its answer, gpt-oss could open the same channel again for ever.
  const std::string closing = absl::StrCat(
      reasoning.end, reasoning.channels && !has_format ? reasoning.channels->answer : "");
  ABSL_ASSIGN_OR_RETURN(text::Encoding encoding,
                        tokenizer.Encode(closing, {.add_special_tokens = false}));
  return grammar::ReasoningBudget{.tokens = tokens,
                                  .begin = std::string(reasoning.begin),
                                  .end = std::string(reasoning.end),
                                  .starts_inside = spec.start == ReplyStart::kInReasoning,
                                  .closing = std::move(encoding.ids)};
}

absl::StatusOr<grammar::Grammar> MakeGrammar(const parsers::ReplySpec& spec,
                                             const std::optional<grammar::Constraint>& constraint) {
  const bool knows_calls = spec.format.calls != nullptr;
  grammar::Grammar made{.field = knows_calls ? "tools" : "reasoning_budget"};
  if (constraint) made.field = constraint->field;
  for (const parsers::Marker& marker : spec.markers) made.markers.push_back(marker.id);
  if (!constraint && !knows_calls) return made;
  Json text;
  if (constraint) {
    ABSL_ASSIGN_OR_RETURN(text, grammar::FormatOf(*constraint));
  }
  made.format = parsers::ReplyTag(spec, text).dump();
  return made;
}

}  // namespace

absl::Status CheckToolsAndReasoning(const chat::Chat& chat) {
  ABSL_RETURN_IF_ERROR(CheckAtLeast("reasoning_budget", chat.reasoning_budget.value_or(0), 0));
  ABSL_RETURN_IF_ERROR(CheckCount("tools", chat.tools.size(), chat::kMaxTools));
  absl::flat_hash_set<std::string_view> names;
  for (const chat::Tool& tool : chat.tools) {
    ABSL_RETURN_IF_ERROR(CheckToolName(names.size(), tool.name));
    if (names.insert(tool.name).second) continue;
    return InvalidField(absl::StrCat("tools[", names.size(), "].name"),
                        "is that of an earlier tool");
  }
  if (chat.tool_choice.mode == Mode::kRequired && names.empty()) {
    return InvalidField("tool_choice", "requires a call, but there are no `tools`");
  }
  ABSL_RETURN_IF_ERROR(CheckCount("tool_choice", chat.tool_choice.allowed.size(), chat::kMaxTools));
  for (const std::string& name : ChosenNames(chat.tool_choice)) {
    if (!names.contains(name))
      return InvalidField("tool_choice", "names a tool that `tools` lacks");
  }
  if (chat.continue_final_message && !chat.messages.back().tool_calls.empty()) {
    return InvalidField("continue_final_message", "cannot continue a message that has calls");
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplyPlan> ReplyPlan::Begin(RawRequest& request,
                                           const chat::ChatTemplate& chat_template) {
  ReplyPlan plan;
  const auto* chat = std::get_if<chat::Chat>(&request.prompt);
  if (chat == nullptr || !chat_template.status().ok()) return plan;
  ABSL_RETURN_IF_ERROR(chat_template.CheckTakesTools(*chat));
  parsers::ReplySpec& spec = plan.spec_;
  const chat::ModelFormat& model = chat_template.model_format();
  spec.format = model.format;
  ABSL_ASSIGN_OR_RETURN(spec.tools, CallableTools(*chat, spec.format.calls));
  // Allowed tokens go with neither a grammar nor a budget, so none is implied beside them.
  const bool has_all_tokens = request.parameters.allowed_token_ids.empty();
  // With the choice "none", a model that sees calls in its history would write another as text.
  const bool bars_calls = !chat->tools.empty() && has_all_tokens && !request.parameters.ignore_eos;
  if (spec.tools.empty() && !bars_calls) spec.format.calls = nullptr;
  const Mode mode = chat->tool_choice.mode;
  spec.requires_call = mode == Mode::kRequired || mode == Mode::kNamed;
  spec.allows_several_calls = chat->parallel_tool_calls && mode != Mode::kNamed;
  spec.separates_reasoning = chat->separate_reasoning;
  spec.continues_message = chat->continue_final_message;
  if (spec.continues_message) {
    spec.start = StartWithin(chat->messages.back().content, spec.format.reasoning);
  }
  plan.budget_ = has_all_tokens ? BudgetOf(*chat) : chat->reasoning_budget;

  for (const parsers::Marker& marker : model.markers) {
    if (spec.format.Spells(marker.name)) spec.markers.push_back(marker);
  }
  if (model.end_of_calls && !spec.tools.empty()) {
    request.parameters.stop_token_ids.push_back(*model.end_of_calls);
  }
  return plan;
}

absl::Status ReplyPlan::Finish(const std::optional<grammar::Constraint>& constraint,
                               const text::Tokenizer& tokenizer, ValidRequest& valid) && {
  const parsers::ReasoningFormat* reasoning = spec_.format.reasoning;
  if (reasoning == nullptr && spec_.format.calls == nullptr) return absl::OkStatus();
  if (reasoning != nullptr) {
    if (spec_.start == ReplyStart::kFresh) {
      spec_.start = StartAfter(valid.prompt, *reasoning, tokenizer);
    }
    // Stop strings are looked for in the text alone, so this one asks for the reasoning there.
    // Beside a constraint they do nothing.
    for (const std::string& stop : valid.stop) {
      if (!constraint && absl::StrContains(stop, reasoning->end)) spec_.separates_reasoning = false;
    }
    spec_.limits_reasoning = budget_.has_value() && (spec_.start == ReplyStart::kFresh ||
                                                     spec_.start == ReplyStart::kInReasoning);
  }
  spec_.is_constrained = constraint.has_value();
  if (constraint || spec_.format.calls != nullptr || spec_.limits_reasoning) {
    ABSL_ASSIGN_OR_RETURN(grammar::Grammar made, MakeGrammar(spec_, constraint));
    if (spec_.limits_reasoning) {
      ABSL_ASSIGN_OR_RETURN(
          made.budget, MakeBudget(budget_.value_or(0), spec_, !made.format.empty(), tokenizer));
    }
    valid.grammar = std::move(made);
  }
  if (spec_.tools.empty()) spec_.format.calls = nullptr;
  if ((reasoning != nullptr && spec_.separates_reasoning) || !spec_.tools.empty()) {
    for (parsers::ToolSpec& tool : spec_.tools) tool.arguments = nullptr;  // The grammar has them.
    valid.reply = std::make_shared<const parsers::ReplySpec>(std::move(spec_));
  }
  return absl::OkStatus();
}

}  // namespace nybble::engine
