#include "router/net/request_reader.h"

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/request_id.h"

namespace nybble::net {
namespace {

namespace http = boost::beast::http;

// What the parser takes for a header, beyond its text.
constexpr size_t kFieldBytes = 80;

// Clients join a base address and a route with too many slashes, and proxies send whole URLs.
std::string PathOf(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const size_t scheme = target.find("://");
      scheme != std::string_view::npos && !target.starts_with('/')) {
    target.remove_prefix(std::min(target.find('/', scheme + 3), target.size()));
  }
  return absl::StrCat("/", absl::StrJoin(absl::StrSplit(target, '/', absl::SkipEmpty()), "/"));
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(int64_t max_body_bytes) : max_body_bytes_(max_body_bytes) {}
RequestReader::~RequestReader() = default;

size_t RequestReader::held_bytes() const {
  return input_.size() + (parser_ == nullptr ? 0 : head_bytes_ + parser_->get().body().size());
}

void RequestReader::Abandon() {
  std::string().swap(input_);
  parser_ = nullptr;
}

RequestReader::Progress RequestReader::Parse() {
  if (parser_ == nullptr) {
    input_.erase(0, input_.find_first_not_of("\r\n"));  // Some clients end a body with a line end.
    if (input_.empty()) return Progress::kNeedsInput;
    request_ = {};
    framing_ = {};
    head_bytes_ = 0;
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(kMaxHttpHeadBytes);
    parser_->body_limit(max_body_bytes_);
  }

  boost::system::error_code error;
  size_t parsed = 0;
  Progress progress = Progress::kNeedsInput;
  while (!error && !parser_->is_done() && parsed < input_.size()) {
    const bool in_head = !parser_->is_header_done();
    const size_t taken = parser_->put(boost::asio::buffer(input_) + parsed, error);
    if (in_head) {
      const std::string_view lines = std::string_view(input_).substr(parsed, taken);
      head_bytes_ += taken + kFieldBytes * std::ranges::count(lines, '\n');
    }
    parsed += taken;
    if (in_head && (parser_->is_header_done() || error == http::error::body_limit)) {
      progress = ReadHead();
      if (progress == Progress::kRefused) return progress;
    }
  }
  input_ = input_.substr(parsed);  // Also frees what a large body took.

  if (error == http::error::body_limit) {
    return Refuse(413, absl::StrCat("The body is larger than the limit of ", max_body_bytes_,
                                    " bytes (--payload-limit)"));
  }
  if (error == http::error::header_limit ||
      (error == http::error::need_more && input_.size() > kMaxHttpHeadBytes)) {
    return Refuse(431, absl::StrCat("The headers are larger than the limit of ", kMaxHttpHeadBytes,
                                    " bytes"));
  }
  if (error && error != http::error::need_more) {
    return Refuse(400, absl::StrCat("This port takes plain HTTP/1.1, and the request is not: ",
                                    error.message()));
  }
  if (!parser_->is_done()) return progress;
  request_.body = std::move(parser_->get().body());
  parser_ = nullptr;
  return Progress::kComplete;
}

RequestReader::Progress RequestReader::ReadHead() {
  const auto& head = parser_->get();
  request_ = {.method = head.method_string(),
              .path = PathOf(head.target()),
              .authorization = head[http::field::authorization],
              .host = head[http::field::host],
              .origin = head[http::field::origin],
              .fetch_site = head["sec-fetch-site"],
              .preflight_headers = head[http::field::access_control_request_headers],
              .id = RequestIdFor(head["x-request-id"]),
              .traceparent = head["traceparent"]};
  // Anthropic's clients send their key in a header of its own.
  if (const std::string_view key = head["x-api-key"];
      request_.authorization.empty() && !key.empty()) {
    request_.authorization = absl::StrCat("Bearer ", key);
  }
  for (auto [field, end] = head.equal_range("tracestate"); field != end; ++field) {
    absl::StrAppend(&request_.tracestate, request_.tracestate.empty() ? "" : ",",
                    std::string_view(field->value()));
  }
  framing_ = {.keep_alive = head.keep_alive() && head.version() >= 11,
              .chunks = head.version() >= 11,
              .head_only = head.method() == http::verb::head};
  for (const auto& [field, plain] : {std::pair(http::field::content_encoding, "identity"),
                                     std::pair(http::field::transfer_encoding, "chunked")}) {
    if (head[field].empty() || absl::EqualsIgnoreCase(head[field], plain)) continue;
    return Refuse(415, absl::StrCat("A compressed body (", std::string_view(http::to_string(field)),
                                    ") is not supported"));
  }
  framing_.expects_continue =
      framing_.chunks && absl::EqualsIgnoreCase(head[http::field::expect], "100-continue");
  return Progress::kAwaitsBody;
}

RequestReader::Progress RequestReader::Refuse(int status, std::string message) {
  refusal_ = {.status = status, .message = std::move(message)};
  framing_.keep_alive = false;
  return Progress::kRefused;
}

}  // namespace nybble::net
