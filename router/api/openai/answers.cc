#include "router/api/openai/answers.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/ranking.h"
#include "router/api/openai/chat_message.h"
#include "router/api/openai/logprobs.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::openai {
namespace {

// What a run of one choice's events adds to it. It views them.
struct Piece {
  std::string text;  // Of a completion.
  std::vector<ScoredPosition> positions;
  std::optional<std::string_view> finish_reason;
};

// How far one sequence has been written.
struct Progress {
  size_t offset = 0;          // In characters of the prompt as it was sent, plus the output.
  int64_t prompt_tokens = 0;  // If its first event had them.
};

std::string_view NameOf(engine::FinishReason reason) {
  if (reason == engine::FinishReason::kToolCalls) return "tool_calls";
  return reason == engine::FinishReason::kLength ? "length" : "stop";
}

void WriteCounts(int64_t prompt_tokens, int64_t completion_tokens, JsonWriter& json) {
  json.Member("prompt_tokens", prompt_tokens);
  json.Member("completion_tokens", completion_tokens);
  json.Member("total_tokens", prompt_tokens + completion_tokens);
}

class OpenAiFormat final : public http_api::AnswerFormat {
 public:
  OpenAiFormat(OpenAiAnswerOptions options, const http_api::ServedModel& model)
      : options_(std::move(options)),
        model_(model),
        id_(http_api::RandomId(options_.is_chat ? "chatcmpl-" : "cmpl-")),
        fingerprint_("nybble-" + model.info.version),
        echoed_(options_.prompts.size()) {}

  net::HttpResponse Whole(std::vector<engine::ChoiceEvents> sequences,
                          const engine::Timings& /*timings*/) override {
    for (const engine::ChoiceEvents& events : sequences) CountUsage(events.back());
    net::HttpResponse response;
    JsonWriter json(response.body);
    json.Object([&] {
      WriteHead(options_.is_chat ? "chat.completion" : "text_completion", json);
      json.Key("choices").List([&] {
        int index = 0;
        for (size_t first = 0; first < sequences.size(); first += options_.sequences) {
          const auto of_prompt = std::span(sequences).subspan(first, options_.sequences);
          if (options_.sequences > options_.choices) http_api::SortBestFirst(of_prompt);
          for (const engine::ChoiceEvents& events : of_prompt.first(options_.choices)) {
            WriteChoice(index++, events, json);
          }
        }
      });
      WriteUsage(json);
    });
    return response;
  }

  void AppendEvents(engine::TokenEvent event, std::string& events) override {
    const std::string_view object = options_.is_chat ? "chat.completion.chunk" : "text_completion";
    http_api::AppendJsonEvent(events, [&](JsonWriter& json) {
      WriteHead(object, json);
      json.Key("choices").List([&] { WriteChoice(event.choice, {&event, 1}, json); });
      if (options_.running_usage) {
        json.Key("usage").Object([&] {
          WriteCounts(progress_[event.choice].prompt_tokens, options_.prompt_only ? 0 : event.index,
                      json);
        });
      } else if (options_.stream_usage) {
        json.Member("usage", nullptr);
      }
    });
    if (event.summary) CountUsage(event);
    if (!event.ends_request) return;
    if (options_.stream_usage) {
      http_api::AppendJsonEvent(events, [&](JsonWriter& json) {
        WriteHead(object, json);
        json.Key("choices").List([] {});
        WriteUsage(json);
      });
    }
    events += "data: [DONE]\n\n";
  }

 private:
  void WriteHead(std::string_view object, JsonWriter& json) const {
    json.Member("id", id_);
    json.Member("object", object);
    json.Member("created", created_);
    json.Member("model", http_api::ModelName(options_.adapter_id, model_.info));
    json.Member("system_fingerprint", fingerprint_);
  }

  // A prompt counts once, however many sequences it has.
  void CountUsage(const engine::TokenEvent& last) {
    if (last.choice % options_.sequences == 0) {
      prompt_tokens_ += last.summary->input_length;
      cached_tokens_ += last.summary->cached_tokens;
    }
    if (!options_.prompt_only) completion_tokens_ += last.summary->generated_tokens;
    reasoning_tokens_ += last.summary->reasoning_tokens;
  }

  void WriteUsage(JsonWriter& json) const {
    json.Key("usage").Object([&] {
      WriteCounts(prompt_tokens_, completion_tokens_, json);
      json.Key("prompt_tokens_details").Object([&] {
        json.Member("cached_tokens", cached_tokens_);
      });
      if (reasoning_tokens_ == 0) return;
      json.Key("completion_tokens_details").Object([&] {
        json.Member("reasoning_tokens", reasoning_tokens_);
      });
    });
  }

  // Puts any echo of a completion's prompt into `piece`, and returns the offset of the output.
  size_t WritePrompt(const engine::TokenEvent& first, Piece& piece) {
    const size_t index = first.choice / options_.sequences;
    const SentPrompt& sent = options_.prompts[index];
    if (!first.echo || (sent.is_text && !options_.echo)) return sent.characters;
    if (options_.echo && sent.is_text && !sent.may_be_truncated && !options_.logprobs) {
      piece.text = sent.text;
      return sent.characters;
    }
    const engine::PromptEcho& echo = *first.echo;
    std::optional<EchoedPrompt>& echoed = echoed_[index];
    if (!echoed) echoed = EchoPrompt(sent, echo.tokens, model_.tokenizer);
    if (options_.echo) piece.text = echoed->text;
    for (size_t i = 0; i < echo.top.size(); ++i) {  // It has those only if it was scored.
      piece.positions.push_back(
          {.token = &echo.tokens[i], .top = echo.top[i], .offset = echoed->offsets[i]});
    }
    return echoed->end;
  }

  Piece MakePiece(std::span<const engine::TokenEvent> events) {
    const engine::TokenEvent& first = events.front();
    if (first.choice >= std::ssize(progress_)) progress_.resize(first.choice + 1);
    auto& [offset, prompt_tokens] = progress_[first.choice];
    Piece piece;
    if (first.echo) prompt_tokens = std::ssize(first.echo->tokens);
    if (first.index == 1 && !options_.is_chat) offset = WritePrompt(first, piece);
    if (const auto& summary = events.back().summary) {
      piece.finish_reason = options_.prompt_only ? "length" : NameOf(summary->finish_reason);
    }
    if (options_.prompt_only) return piece;
    for (const engine::TokenEvent& event : events) {
      if (!options_.is_chat) piece.text += event.text;
      if (!options_.logprobs) continue;
      piece.positions.push_back({.token = &event.token, .top = event.top, .offset = offset});
      const bool is_hidden = event.token.special && options_.skip_special_tokens;
      if (!is_hidden) offset += text::CountCharacters(event.token.text);
    }
    return piece;
  }

  void WriteChoice(int index, std::span<const engine::TokenEvent> events, JsonWriter& json) {
    const Piece piece = MakePiece(events);
    json.Object([&] {
      json.Member("index", index);
      if (!options_.is_chat) {
        json.Member("text", piece.text);
      } else if (options_.stream) {
        WriteDelta(events.front(), options_.shows_reasoning, json.Key("delta"));
      } else {
        WriteMessage(*events.back().summary, options_.shows_reasoning, json.Key("message"));
      }
      if (options_.logprobs) {
        const auto write = options_.is_chat ? WriteChatLogprobs : WriteCompletionLogprobs;
        write(piece.positions, model_.tokenizer, json.Key("logprobs"));
      } else {
        json.Member("logprobs", nullptr);
      }
      json.Member("finish_reason", piece.finish_reason);
    });
  }

  OpenAiAnswerOptions options_;
  const http_api::ServedModel& model_;
  std::string id_;
  std::string fingerprint_;
  int64_t created_ = absl::ToUnixSeconds(absl::Now());

  std::vector<Progress> progress_;                   // For each sequence.
  std::vector<std::optional<EchoedPrompt>> echoed_;  // For each prompt, once it is needed.
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
};

}  // namespace

std::unique_ptr<http_api::AnswerFormat> MakeOpenAiFormat(OpenAiAnswerOptions options,
                                                         const http_api::ServedModel& model) {
  return std::make_unique<OpenAiFormat>(std::move(options), model);
}

void WriteOpenAiModel(const http_api::ServedModel& model, const std::string& adapter_id,
                      JsonWriter& json) {
  json.Object([&] {
    json.Member("id", http_api::ModelName(adapter_id, model.info));
    json.Member("object", "model");
    json.Member("created", model.start_time);
    json.Member("owned_by", "nybble");
    json.Member("max_model_len", model.info.limits.max_total_tokens);
    if (!adapter_id.empty()) json.Member("parent", model.info.model_id);
  });
}

}  // namespace nybble::openai
