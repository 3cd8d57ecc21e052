#include "router/api/anthropic/answers.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json_writer.h"
#include "router/api/http/answer_parts.h"

namespace nybble::anthropic {
namespace {

using http_api::AnswerPart;
using http_api::AppendTypedEvent;
using Kind = AnswerPart::Kind;

// Nybble checks no signature, but clients send back only those thinking blocks that have one.
constexpr std::string_view kSignature = "unsigned";

// `input_tokens` leaves out the cached ones, and clients add the three up.
void WriteUsage(const engine::GenerationSummary& summary, JsonWriter& json) {
  const int cached_tokens = std::min(summary.cached_tokens, summary.input_length);
  json.Key("usage").Object([&] {
    json.Member("input_tokens", summary.input_length - cached_tokens);
    json.Member("cache_creation_input_tokens", 0);
    json.Member("cache_read_input_tokens", cached_tokens);
    json.Member("output_tokens", summary.generated_tokens);
    json.Key("output_tokens_details").Object([&] {
      json.Member("thinking_tokens", summary.reasoning_tokens);
    });
  });
}

// A part without text is the start of a streamed block.
void WriteBlock(const AnswerPart& part, JsonWriter& json) {
  json.Object([&] {
    switch (part.kind) {
      case Kind::kReasoning:
        json.Member("type", "thinking");
        json.Member("thinking", part.text);
        json.Member("signature", part.text.empty() ? "" : kSignature);
        break;
      case Kind::kText:
        json.Member("type", "text");
        json.Member("text", part.text);
        break;
      case Kind::kCall:
        json.Member("type", "tool_use");
        json.Member("id", part.call_id);
        json.Member("name", part.name);
        json.Key("input").Raw(part.text.empty() ? std::string_view("{}") : part.text);
        break;
    }
  });
}

class MessageFormat final : public http_api::PartsFormat {
 public:
  MessageFormat(std::optional<int> max_tokens, std::string model_name)
      : max_tokens_(max_tokens), model_name_(std::move(model_name)) {}

  net::HttpResponse Whole(std::vector<engine::ChoiceEvents> choices,
                          const engine::Timings& /*timings*/) override {
    const engine::GenerationSummary& summary = *choices.front().back().summary;
    net::HttpResponse response;
    JsonWriter json(response.body);
    json.Object([&] {
      WriteHead(json);
      json.Key("content").List(http_api::PartsOf(summary),
                               [&](const AnswerPart& part) { WriteBlock(part, json); });
      WriteStop(summary, json);
      WriteUsage(summary, json);
    });
    return response;
  }

  void AppendError(http_api::Dialect dialect, const absl::Status& error,
                   std::string& events) override {
    events += "event: error\n";
    AnswerFormat::AppendError(dialect, error, events);
  }

 private:
  void Begin(const engine::TokenEvent& first, std::string& events) override {
    AppendTypedEvent(events, "message_start", [&](JsonWriter& json) {
      json.Key("message").Object([&] {
        WriteHead(json);
        json.Key("content").List([] {});
        json.Member("stop_reason", nullptr);
        json.Member("stop_sequence", nullptr);
        WriteUsage({.input_length = first.input_length, .cached_tokens = first.cached_tokens},
                   json);
      });
    });
  }

  void Open(const AnswerPart& part, std::string& events) override {
    AppendTypedEvent(events, "content_block_start", [&](JsonWriter& json) {
      json.Member("index", closed_blocks_);
      WriteBlock(part, json.Key("content_block"));
    });
  }

  void Extend(const AnswerPart& part, std::string_view text, std::string& events) override {
    if (part.kind == Kind::kText) {
      AppendDelta("text_delta", "text", text, events);
    } else if (part.kind == Kind::kCall) {
      AppendDelta("input_json_delta", "partial_json", text, events);
    } else {
      AppendDelta("thinking_delta", "thinking", text, events);
    }
  }

  void Close(const AnswerPart& part, std::string& events) override {
    if (part.kind == Kind::kReasoning)
      AppendDelta("signature_delta", "signature", kSignature, events);
    AppendTypedEvent(events, "content_block_stop",
                     [&](JsonWriter& json) { json.Member("index", closed_blocks_); });
    ++closed_blocks_;
  }

  void End(const engine::GenerationSummary& summary, std::string& events) override {
    AppendTypedEvent(events, "message_delta", [&](JsonWriter& json) {
      json.Key("delta").Object([&] { WriteStop(summary, json); });
      WriteUsage(summary, json);
    });
    AppendTypedEvent(events, "message_stop", [](JsonWriter& /*json*/) {});
  }

  void AppendDelta(std::string_view type, std::string_view key, std::string_view text,
                   std::string& events) const {
    AppendTypedEvent(events, "content_block_delta", [&](JsonWriter& json) {
      json.Member("index", closed_blocks_);
      json.Key("delta").Object([&] {
        json.Member("type", type);
        json.Member(key, text);
      });
    });
  }

  void WriteHead(JsonWriter& json) const {
    json.Member("id", http_api::RandomId("msg_"));
    json.Member("type", "message");
    json.Member("role", "assistant");
    json.Member("model", model_name_);
  }

  std::string_view StopReason(const engine::GenerationSummary& summary) const {
    switch (summary.finish_reason) {
      case engine::FinishReason::kLength:
        return summary.generated_tokens == max_tokens_ ? "max_tokens"
                                                       : "model_context_window_exceeded";
      case engine::FinishReason::kEosToken:
        return "end_turn";
      case engine::FinishReason::kStopSequence:
        return "stop_sequence";
      case engine::FinishReason::kToolCalls:
        return "tool_use";
    }
    return "";
  }

  void WriteStop(const engine::GenerationSummary& summary, JsonWriter& json) const {
    json.Member("stop_reason", StopReason(summary));
    json.Key("stop_sequence");
    const bool matched = summary.finish_reason == engine::FinishReason::kStopSequence;
    matched ? json.Value(summary.stop_sequence) : json.Value(nullptr);
  }

  const std::optional<int> max_tokens_;
  const std::string model_name_;
  int closed_blocks_ = 0;  // Also the index of the open one.
};

}  // namespace

std::unique_ptr<http_api::AnswerFormat> MakeMessageFormat(std::optional<int> max_tokens,
                                                          std::string model_name) {
  return std::make_unique<MessageFormat>(max_tokens, std::move(model_name));
}

}  // namespace nybble::anthropic
