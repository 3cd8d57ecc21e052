// One item of a response's `output`: reasoning, a message or a call.

#ifndef NYBBLE_ROUTER_API_RESPONSES_OUTPUT_ITEM_H_
#define NYBBLE_ROUTER_API_RESPONSES_OUTPUT_ITEM_H_

#include <string>
#include <string_view>

#include "common/base/json_writer.h"
#include "router/api/http/answer_parts.h"
#include "router/api/responses/toolbox.h"

namespace nybble::responses {

// It is in progress, and has no text, until it is finished.
class OutputItem {
 public:
  OutputItem(const http_api::AnswerPart& part, const ClientTools& client_tools);

  void Finish(const http_api::AnswerPart& part);

  void Write(JsonWriter& json) const;
  void WriteContent(JsonWriter& json) const;  // The one part that reasoning or a message has.

  const std::string& id() const { return id_; }
  bool is_message() const { return kind_ == Kind::kText; }
  bool is_custom_call() const { return tool_.is_custom; }
  bool has_content() const { return kind_ != Kind::kCall; }

  // The text, arguments or input, as a JSON string. A stream writes it up to four times.
  std::string_view text() const { return text_; }
  std::string_view text_key() const { return spelling().text_key; }
  // The type of the text's events, less ".delta" or ".done".
  std::string_view text_event() const { return spelling().text_event; }

 private:
  using Kind = http_api::AnswerPart::Kind;

  struct Spelling {
    std::string_view type;
    std::string_view id_prefix;
    std::string_view text_key;
    std::string_view text_event;
  };

  Spelling spelling() const;

  Kind kind_;
  std::string call_id_;
  ClientTool tool_;
  std::string id_;
  std::string text_ = R"("")";
  bool is_finished_ = false;
  bool is_cut_ = false;
};

}  // namespace nybble::responses

#endif  // NYBBLE_ROUTER_API_RESPONSES_OUTPUT_ITEM_H_
