// What the SDK's types become on the wire, and what it makes of the server's messages.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "nybble/client.h"
#include "nybble/v1/generation.grpc.pb.h"

namespace nybble {
namespace {

using google::protobuf::TextFormat;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;

template <typename Proto>
Proto Parse(const std::string& text) {
  Proto message;
  EXPECT_TRUE(TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// Keeps the last request, and answers with `replies`, which are in protobuf's text format.
class RecordingService final : public v1::Generation::Service {
 public:
  std::vector<std::string> replies = {""};
  std::string request;

  grpc::Status Generate(grpc::ServerContext* /*context*/, const v1::GenerateRequest* given,
                        v1::GenerateResponse* reply) override {
    return Answer(*given, *reply);
  }

  grpc::Status GenerateStream(grpc::ServerContext* /*context*/,
                              const v1::GenerateRequest* /*given*/,
                              grpc::ServerWriter<v1::GenerateStreamResponse>* writer) override {
    for (const std::string& text : replies) writer->Write(Parse<v1::GenerateStreamResponse>(text));
    return grpc::Status::OK;
  }

  grpc::Status Score(grpc::ServerContext* /*context*/, const v1::ScoreRequest* given,
                     v1::ScoreResponse* reply) override {
    return Answer(*given, *reply);
  }

  grpc::Status Embed(grpc::ServerContext* /*context*/, const v1::EmbedRequest* given,
                     v1::EmbedResponse* reply) override {
    return Answer(*given, *reply);
  }

  grpc::Status Detokenize(grpc::ServerContext* /*context*/, const v1::DetokenizeRequest* given,
                          v1::DetokenizeResponse* reply) override {
    return Answer(*given, *reply);
  }

  grpc::Status Info(grpc::ServerContext* /*context*/, const v1::InfoRequest* given,
                    v1::InfoResponse* reply) override {
    return Answer(*given, *reply);
  }

 private:
  template <typename Reply>
  grpc::Status Answer(const google::protobuf::Message& given, Reply& reply) {
    EXPECT_TRUE(TextFormat::PrintToString(given, &request));
    reply = Parse<Reply>(replies.front());
    return grpc::Status::OK;
  }
};

class MessagesTest : public testing::Test {
 protected:
  template <typename Request>
  void ExpectSent(const std::string& text) {
    std::string expected;
    EXPECT_TRUE(TextFormat::PrintToString(Parse<Request>(text), &expected));
    EXPECT_EQ(service_.request, expected);
  }

  RecordingService service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
          .RegisterService(&service_)
          .BuildAndStart();
  Client client_{absl::StrCat("127.0.0.1:", port_)};
};

TEST_F(MessagesTest, AnAnswerWithCallsBecomesHistory) {
  service_.replies = {R"(
      generated_text: "t"
      details { finish_reason: FINISH_REASON_TOOL_CALLS reasoning: "r" reasoning_tokens: 3
                tool_calls { id: "i" name: "f" arguments: "{}" } })"};
  const Response response = client_.Generate("x").value();
  EXPECT_EQ(response.finish_reason, FinishReason::kToolCalls);
  EXPECT_EQ(response.reasoning_tokens, 3);

  const Chat chat{.messages = {response.AsMessage(),
                               {.role = "tool", .content = "7", .name = "f", .tool_call_id = "i"}},
                  .tools = {{.name = "f", .description = "d", .parameters = "{}", .strict = true}},
                  .tool_choice = {.mode = ToolChoice::Mode::kRequired, .allowed = {"f"}},
                  .parallel_tool_calls = false,
                  .reasoning_effort = "low",
                  .reasoning_budget = 0};
  ASSERT_TRUE(client_.Generate(chat).ok());
  ExpectSent<v1::GenerateRequest>(R"(
      chat {
        messages { role: "assistant" content: "t" reasoning: "r"
                   tool_calls { id: "i" name: "f" arguments: "{}" } }
        messages { role: "tool" content: "7" name: "f" tool_call_id: "i" }
        tools { name: "f" description: "d" parameters: "{}" strict: true }
        tool_choice { mode: MODE_REQUIRED allowed: "f" }
        parallel_tool_calls: false
        reasoning_effort: "low" reasoning_budget: 0 separate_reasoning: true
      }
      parameters {})");

  ASSERT_TRUE(
      client_.Generate(Chat{.tool_choice = {.name = "f"}, .separate_reasoning = false}).ok());
  ExpectSent<v1::GenerateRequest>(R"(
      chat { tool_choice { mode: MODE_NAMED name: "f" } separate_reasoning: false }
      parameters {})");
}

TEST_F(MessagesTest, ConstraintsAndSeveralChoices) {
  service_.replies = {R"(generated_text: "a"
                         other_choices { generated_text: "b" details { stop_sequence: "." } })"};
  const Parameters parameters{.n = 2,
                              .json_schema = "{}",
                              .json_object = true,
                              .regex = "",
                              .allowed_texts = {"a", "b"},
                              .ebnf = "e"};
  const Response response = client_.Generate("x", parameters).value();
  ExpectSent<v1::GenerateRequest>(R"(
      inputs: "x"
      parameters { n: 2 json_schema: "{}" json_object: true regex: "" allowed_texts: ["a", "b"]
                   ebnf: "e" })");
  EXPECT_EQ(response.text, "a");
  ASSERT_EQ(response.other_choices.size(), 1);
  EXPECT_EQ(response.other_choices[0].text, "b");
  EXPECT_EQ(response.other_choices[0].stop_sequence, ".");
}

TEST_F(MessagesTest, AStreamEndsOnlyWithItsLastChoice) {
  service_.replies = {R"(choice: 1 reasoning: "r" details {})",
                      R"(tool_call_pieces { index: 1 id: "i" name: "f" arguments: "{}"
                                            ends_call: true } details {})"};
  std::vector<Chunk> chunks;
  for (const absl::StatusOr<Chunk>& chunk : client_.GenerateStream("x", {.n = 2})) {
    chunks.push_back(chunk.value());
  }
  ASSERT_EQ(chunks.size(), 2);
  EXPECT_EQ(chunks[0].choice, 1);
  EXPECT_EQ(chunks[0].reasoning, "r");
  EXPECT_THAT(chunks[1].tool_call_pieces, ElementsAre(FieldsAre(1, "i", "f", "{}", true)));

  absl::Status last;
  for (const auto& chunk : client_.GenerateStream("x", {.n = 3})) last = chunk.status();
  EXPECT_EQ(last.code(), absl::StatusCode::kDataLoss);
}

TEST_F(MessagesTest, Scores) {
  service_.replies = {R"(scores { logprob: -1.5 greedy: false tokens { id: 4 }
                                  top_tokens { tokens { id: 5 } } }
                         scores {})"};
  const ScoreParameters parameters{
      .top_n_tokens = 1, .cache_salt = "s", .user = "u", .adapter_id = "l"};
  const std::vector<TextScore> scores = client_.Score("x", {"a", "b"}, parameters).value();
  ExpectSent<v1::ScoreRequest>(R"(
      inputs: "x" continuations: ["a", "b"]
      top_n_tokens: 1 cache_salt: "s" user: "u" adapter_id: "l")");
  ASSERT_EQ(scores.size(), 2);
  EXPECT_EQ(scores[0].logprob, -1.5);
  EXPECT_THAT(scores[0].greedy, Optional(false));
  EXPECT_EQ(scores[0].tokens.at(0).id, 4);
  EXPECT_EQ(scores[0].top_tokens.at(0).at(0).id, 5);
  EXPECT_THAT(scores[1], FieldsAre(0, std::nullopt, IsEmpty(), IsEmpty()));
}

TEST_F(MessagesTest, Embeddings) {
  service_.replies = {
      "embeddings { values: [1, 2] } embeddings { values: [3, 4] } "
      "input_length: 5 cached_tokens: 6"};
  const EmbedParameters parameters{.dimensions = 2,
                                   .truncate = -1,
                                   .add_special_tokens = false,
                                   .cache_salt = "s",
                                   .user = "u",
                                   .adapter_id = "l"};
  EXPECT_THAT(client_.Embed({"a", TokenIds{7, 8}}, parameters).value(),
              FieldsAre(ElementsAre(ElementsAre(1, 2), ElementsAre(3, 4)), 5, 6));
  ExpectSent<v1::EmbedRequest>(R"(
      inputs { text: "a" } inputs { ids { ids: [7, 8] } }
      dimensions: 2 truncate: -1 add_special_tokens: false
      cache_salt: "s" user: "u" adapter_id: "l")");
}

TEST_F(MessagesTest, DetokenizeAndInfo) {
  service_.replies = {R"(text: "é")"};
  EXPECT_EQ(client_.Detokenize({1, 2}, {.skip_special_tokens = true}).value(), "é");
  ExpectSent<v1::DetokenizeRequest>("tokens: [1, 2] skip_special_tokens: true");

  service_.replies = {R"(tool_format: "qwen" max_n: 3 max_client_batch_size: 4
                         pooling { mode: "mean" dimensions: 8 normalized: true })"};
  const Info info = client_.GetInfo().value();
  EXPECT_EQ(info.tool_format, "qwen");
  EXPECT_EQ(info.max_n, 3);
  EXPECT_EQ(info.max_client_batch_size, 4);
  EXPECT_THAT(info.pooling, Optional(FieldsAre("mean", 8, true)));
  service_.replies = {""};
  EXPECT_FALSE(client_.GetInfo()->pooling.has_value());
}

TEST_F(MessagesTest, NamesTheFieldThatIsNotUtf8) {
  EXPECT_THAT(client_.Generate(Chat{.tools = {{.description = "\xff"}}}).status().message(),
              HasSubstr("`tools`"));
  EXPECT_THAT(client_.Generate("x", {.regex = "\xff"}).status().message(), HasSubstr("`regex`"));
  EXPECT_THAT(client_.Score("x", {"\xff"}).status().message(), HasSubstr("`continuations`"));
  EXPECT_THAT(client_.Embed({"\xff"}).status().message(), HasSubstr("`inputs`"));
}

}  // namespace
}  // namespace nybble
