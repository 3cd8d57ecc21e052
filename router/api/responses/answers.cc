#include "router/api/responses/answers.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/json_writer.h"
#include "router/api/http/answer_parts.h"
#include "router/api/responses/output_item.h"

namespace nybble::responses {
namespace {

using http_api::AnswerPart;

// A member of the response, with its value as JSON text.
using Setting = std::pair<std::string_view, std::string>;

std::vector<Setting> RepeatSettings(const JsonCursor& body) {
  constexpr std::pair<std::string_view, std::string_view> kDefaults[] = {
      {"max_output_tokens", "null"},
      {"parallel_tool_calls", "true"},
      {"temperature", "null"},
      {"top_p", "null"},
      {"truncation", R"("disabled")"},
      {"reasoning", "null"},
      {"tool_choice", R"("auto")"},
      {"metadata", "{}"},
      {"text", R"({"format":{"type":"text"}})"},
      {"instructions", "null"},
      {"tools", "[]"}};
  std::vector<Setting> settings;
  size_t room = kMaxRepeatedBytes;
  for (const auto& [name, usual] : kDefaults) {
    const JsonCursor field = body[name];
    // In ASCII, no character can pass for a line end.
    std::string given = field.json().dump(-1, ' ', /*ensure_ascii=*/true);
    const bool repeats = field.is_set() && given.size() <= room;
    if (repeats) room -= given.size();
    settings.emplace_back(name, repeats ? std::move(given) : std::string(usual));
  }
  return settings;
}

void WriteUsage(const engine::GenerationSummary& summary, JsonWriter& json) {
  json.Object([&] {
    json.Member("input_tokens", summary.input_length);
    json.Key("input_tokens_details").Object([&] {
      json.Member("cached_tokens", summary.cached_tokens);
      json.Member("cache_write_tokens", 0);
    });
    json.Member("output_tokens", summary.generated_tokens);
    json.Key("output_tokens_details").Object([&] {
      json.Member("reasoning_tokens", summary.reasoning_tokens);
    });
    json.Member("total_tokens", summary.input_length + summary.generated_tokens);
  });
}

// Only the server's own faults and limits can end a stream.
void WriteError(const absl::Status& error, JsonWriter& json) {
  json.Member("code", absl::IsResourceExhausted(error) ? "rate_limit_exceeded" : "server_error");
  json.Member("message", error.message());
  json.Member("param", nullptr);
}

// How a response has ended. While it is in progress, both are null.
struct Outcome {
  const engine::GenerationSummary* summary = nullptr;
  const absl::Status* error = nullptr;

  bool is_cut() const {
    return summary != nullptr && summary->finish_reason == engine::FinishReason::kLength;
  }

  std::string_view status() const {
    if (summary != nullptr) return is_cut() ? "incomplete" : "completed";
    return error != nullptr ? "failed" : "in_progress";
  }
};

class ResponseFormat final : public http_api::PartsFormat {
 public:
  ResponseFormat(const JsonCursor& body, ClientTools client_tools, std::string model_name)
      : settings_(RepeatSettings(body)),
        client_tools_(std::move(client_tools)),
        model_name_(std::move(model_name)) {}

  net::HttpResponse Whole(std::vector<engine::ChoiceEvents> choices,
                          const engine::Timings& /*timings*/) override {
    const engine::GenerationSummary& summary = *choices.front().back().summary;
    for (const AnswerPart& part : http_api::PartsOf(summary)) {
      output_.emplace_back(part, client_tools_).Finish(part);
    }
    net::HttpResponse response;
    JsonWriter json(response.body);
    WriteResponse({.summary = &summary}, json);
    return response;
  }

  // OpenAI's SDKs raise at an event with an `error`, and Codex reads the response that failed.
  void AppendError(http_api::Dialect /*dialect*/, const absl::Status& error,
                   std::string& events) override {
    if (sequence_number_ == 0) Begin({}, events);
    AppendEvent("error", events, [&](JsonWriter& json) {
      WriteError(error, json);
      json.Key("error").Object([&] { WriteError(error, json); });
    });
    AppendResponse("response.failed", {.error = &error}, events);
  }

 private:
  void Begin(const engine::TokenEvent& /*first*/, std::string& events) override {
    AppendResponse("response.created", {}, events);
    AppendResponse("response.in_progress", {}, events);
  }

  void Open(const AnswerPart& part, std::string& events) override {
    open_.emplace(part, client_tools_);
    AppendItem("response.output_item.added", events);
    if (open_->has_content()) AppendContent("response.content_part.added", events);
  }

  void Extend(const AnswerPart& /*part*/, std::string_view text, std::string& events) override {
    if (open_->is_custom_call()) return;  // Its input is known once its JSON is whole.
    AppendText(".delta", events, [&](JsonWriter& json) { json.Member("delta", text); });
  }

  void Close(const AnswerPart& part, std::string& events) override {
    open_->Finish(part);
    if (open_->is_custom_call()) {
      AppendText(".delta", events, [&](JsonWriter& json) { json.Key("delta").Raw(open_->text()); });
    }
    AppendText(".done", events,
               [&](JsonWriter& json) { json.Key(open_->text_key()).Raw(open_->text()); });
    if (open_->has_content()) AppendContent("response.content_part.done", events);
    AppendItem("response.output_item.done", events);
    output_.push_back(*std::move(open_));
  }

  void End(const engine::GenerationSummary& summary, std::string& events) override {
    const Outcome outcome{.summary = &summary};
    AppendResponse(absl::StrCat("response.", outcome.status()), outcome, events);
  }

  void AppendEvent(std::string_view type, std::string& events, auto write) {
    http_api::AppendTypedEvent(events, type, [&](JsonWriter& json) {
      json.Member("sequence_number", sequence_number_++);
      write(json);
    });
  }

  void AppendResponse(std::string_view type, Outcome outcome, std::string& events) {
    AppendEvent(type, events,
                [&](JsonWriter& json) { WriteResponse(outcome, json.Key("response")); });
  }

  void AppendItem(std::string_view type, std::string& events) {
    AppendEvent(type, events, [&](JsonWriter& json) {
      json.Member("output_index", output_.size());
      open_->Write(json.Key("item"));
    });
  }

  void AppendContent(std::string_view type, std::string& events) {
    AppendEvent(type, events, [&](JsonWriter& json) {
      WritePlace(json);
      open_->WriteContent(json.Key("part"));
    });
  }

  void AppendText(std::string_view suffix, std::string& events, auto write) {
    AppendEvent(absl::StrCat(open_->text_event(), suffix), events, [&](JsonWriter& json) {
      WritePlace(json);
      write(json);
      if (open_->is_message()) json.Key("logprobs").List([] {});
    });
  }

  void WritePlace(JsonWriter& json) const {
    json.Member("item_id", open_->id());
    json.Member("output_index", output_.size());
    if (open_->has_content()) json.Member("content_index", 0);
  }

  void WriteResponse(Outcome outcome, JsonWriter& json) const {
    json.Object([&] {
      json.Member("id", id_);
      json.Member("object", "response");
      json.Member("created_at", created_at_);
      json.Member("status", outcome.status());
      json.Member("model", model_name_);
      json.Key("output").List(output_, [&](const OutputItem& item) { item.Write(json); });
      json.Key("usage");
      outcome.summary != nullptr ? WriteUsage(*outcome.summary, json) : json.Value(nullptr);
      json.Key("incomplete_details")
          .Raw(outcome.is_cut() ? R"({"reason":"max_output_tokens"})" : "null");
      json.Key("error");
      outcome.error != nullptr ? json.Object([&] { WriteError(*outcome.error, json); })
                               : json.Value(nullptr);
      json.Member("store", false);
      json.Member("previous_response_id", nullptr);
      for (const auto& [name, value] : settings_) json.Key(name).Raw(value);
    });
  }

  const std::vector<Setting> settings_;
  const ClientTools client_tools_;
  const std::string model_name_;
  const std::string id_ = http_api::RandomId("resp_");
  const int64_t created_at_ = absl::ToUnixSeconds(absl::Now());

  int64_t sequence_number_ = 0;  // Of the next event.
  std::optional<OutputItem> open_;
  std::vector<OutputItem> output_;  // The finished items.
};

}  // namespace

std::unique_ptr<http_api::AnswerFormat> MakeResponseFormat(const JsonCursor& body,
                                                           ClientTools client_tools,
                                                           std::string model_name) {
  return std::make_unique<ResponseFormat>(body, std::move(client_tools), std::move(model_name));
}

}  // namespace nybble::responses
