// `nybble generate`.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <iostream>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/generate_flags.h"
#include "cli/prompt.h"
#include "cli/tgi_json.h"
#include "common/options.h"
#include "common/program/flag_values.h"
#include "common/program/printable.h"
#include "grpcpp/create_channel.h"
#include "nybble/v1/generation.grpc.pb.h"

namespace nybble {
namespace {

struct GenerateOptions {
  std::string address = absl::StrCat(ServeOptions().hostname, ":", ServeOptions().grpc_port);
  std::string prompt;
  bool json = false;
  v1::Parameters parameters;
};

FlagValue AddressValue(std::string& address) {
  return {"HOST:PORT", "HOST:PORT, such as " + address, [&address](std::string_view text) {
            address = text;
            const size_t colon = text.rfind(':');
            int port = 0;
            return colon != 0 && colon != std::string_view::npos && !absl::StrContains(text, '/') &&
                   absl::SimpleAtoi(text.substr(colon + 1), &port) && port > 0 && port <= 65535;
          }};
}

Command Describe(GenerateOptions& options) {
  Command command{.name = "nybble generate",
                  .summary = "Streams a running server's continuation of a prompt.",
                  .flags = {{"PROMPT", TextValue(options.prompt, "TEXT"),
                             "The text to continue, or - to read it from standard input"},
                            {"--address", AddressValue(options.address),
                             absl::StrCat("The server (default: ", options.address, ")")},
                            {"--json", Switch(options.json),
                             "Print the object that TGI's /generate returns with details"}},
                  .footer = "Put -- before a prompt that begins with a dash."};
  for (Flag& flag : ParameterFlags(options.parameters)) command.flags.push_back(std::move(flag));
  return command;
}

absl::Status CompletePrompt(std::string& prompt) {
  if (prompt == "-") {
    ABSL_ASSIGN_OR_RETURN(prompt, ReadPrompt(std::cin));
  }
  if (prompt.empty()) {
    return absl::InvalidArgumentError(
        "there is no prompt; give one in quotes, or give - and pipe it in");
  }
  if (!IsUtf8(prompt)) return absl::InvalidArgumentError("the prompt is not UTF-8; convert it");
  return absl::OkStatus();
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot write the output");
}

class Client {
 public:
  explicit Client(const GenerateOptions& options) : options_(options) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // http_proxy is for the web, not for this.
    channel_ = grpc::CreateCustomChannel("dns:///" + options.address,
                                         grpc::InsecureChannelCredentials(), arguments);
    stub_ = v1::Generation::NewStub(channel_);
  }

  absl::Status PrintJson() {
    auto request = MakeRequest();
    request.mutable_parameters()->set_include_stop_sequence(true);  // As TGI does.
    grpc::ClientContext context;
    v1::GenerateResponse response;
    ABSL_RETURN_IF_ERROR(Explain(stub_->Generate(&context, request, &response)));
    return Print(ToTgiJson(response) + "\n");
  }

  absl::Status PrintStream() {
    const bool terminal = isatty(STDOUT_FILENO) == 1;
    grpc::ClientContext context;
    const auto reader = stub_->GenerateStream(&context, MakeRequest());
    bool started = false;
    for (v1::GenerateStreamResponse response; reader->Read(&response); started = true) {
      ABSL_RETURN_IF_ERROR(Print(terminal ? Printable(response.text(), "\n\t") : response.text()));
    }
    ABSL_RETURN_IF_ERROR(Print(started ? "\n" : ""));
    return Explain(reader->Finish());
  }

 private:
  v1::GenerateRequest MakeRequest() const {
    v1::GenerateRequest request;
    request.set_inputs(options_.prompt);
    *request.mutable_parameters() = options_.parameters;
    return request;
  }

  absl::Status Explain(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    const bool unavailable = code == absl::StatusCode::kUnavailable;
    if (unavailable &&
        channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return {code, absl::StrCat("no server answers at ", options_.address,
                                 "; start one with `nybble serve` and wait for its Ready line, or "
                                 "give --address")};
    }
    if (unavailable || code == absl::StatusCode::kUnimplemented) {
      return {code,
              absl::StrCat("the server at ", options_.address,
                           unavailable ? " failed: " : " is not Nybble: ", status.error_message())};
    }
    return {code, status.error_message()};
  }

  const GenerateOptions& options_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Generation::Stub> stub_;
};

}  // namespace

absl::Status RunGenerate(const std::vector<std::string>& arguments) {
  GenerateOptions options;
  ABSL_ASSIGN_OR_RETURN(const Parsed parsed, ParseCommandLine(Describe(options), arguments));
  if (parsed == Parsed::kAnswered) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CompletePrompt(options.prompt));
  Client client(options);
  return options.json ? client.PrintJson() : client.PrintStream();
}

}  // namespace nybble
