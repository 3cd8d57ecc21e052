#include "common/hub/hub_client.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/hub/model_cache.h"

namespace nybble {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxRetryAfterSeconds = 300;
constexpr absl::Duration kFirstPause = absl::Milliseconds(200);

// What the responses along a chain of redirects say about a file. The Hub describes a large file in
// the redirect to its CDN, whose own ETag is not the file's checksum.
struct FileHeaders {
  std::string commit;
  std::string etag;
  std::string size;

  // Returns whether all is known.
  bool Add(const HttpResponse& response) {
    if (commit.empty()) commit = response.Header("x-repo-commit");
    if (etag.empty()) etag = response.Header("x-linked-etag");
    if (size.empty()) size = response.Header("x-linked-size");
    if (response.status == 200) {
      if (etag.empty()) etag = response.Header("etag");
      if (size.empty()) size = response.Header("content-length");
    }
    return !commit.empty() && !etag.empty() && !size.empty();
  }

  std::optional<RemoteFile> Parse(const std::string& name) const {
    RemoteFile file{.name = name, .commit = commit};
    file.etag = absl::StrReplaceAll(absl::StripPrefix(etag, "W/"), {{"\"", ""}});
    const bool plain_etag =
        !file.etag.empty() && file.etag.size() <= 128 &&
        std::ranges::all_of(file.etag, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
    const bool sized = absl::SimpleAtoi(size, &file.size) && file.size >= 0;
    if (!plain_etag || !sized || !IsCommitHash(commit)) return std::nullopt;
    return file;
  }
};

}  // namespace

HubClient::HubClient(const HubSettings& settings, std::string model_id, int attempts)
    : settings_(settings), model_id_(std::move(model_id)), attempts_(attempts), http_(settings) {}

std::string HubClient::Url(const std::string& revision, const std::string& name) const {
  return absl::StrCat(settings_.endpoint, "/", model_id_, "/resolve/", UrlEscape(revision), "/",
                      absl::StrReplaceAll(UrlEscape(name), {{"%2F", "/"}}));
}

absl::StatusOr<HttpResponse> HubClient::Follow(
    HttpRequest request, absl::FunctionRef<bool(const HttpResponse&)> enough) {
  if (!std::ranges::all_of(settings_.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "HF_TOKEN, or the token file, holds characters that no token has; set it again as plain "
        "ASCII");
  }
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    ABSL_ASSIGN_OR_RETURN(HttpResponse response, http_.Send(request));
    if (enough(response) || response.redirect_url.empty()) return response;
    request.url = response.redirect_url;
  }
  return absl::FailedPreconditionError("the server redirects without end");
}

absl::Status HubClient::Refusal(const HttpResponse& response, const std::string& revision) {
  const std::string code = response.Header("x-error-code");
  const int status = response.status;
  if (status == 408 || status == 429 || status >= 500) {
    if (!absl::SimpleAtoi(response.Header("retry-after"), &retry_after_seconds_)) {
      retry_after_seconds_ = 0;
    }
    return absl::UnavailableError(absl::StrCat("the server answers HTTP ", status));
  }
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(absl::StrCat("the model is gated; ask for access at ",
                                                    settings_.endpoint, "/", model_id_,
                                                    " and set HF_TOKEN to that account's token"));
  }
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(absl::StrCat("it has no revision \"", revision,
                                            "\"; give --revision a branch, a tag or a commit"));
  }
  // The Hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (status == 401 || status == 403 || status == 404) {
    return absl::NotFoundError(absl::StrCat(
        "there is no such folder here, and no such model there (HTTP ", status,
        "); check --model-id or, for a private model, ",
        settings_.token.empty() ? "set HF_TOKEN" : "that HF_TOKEN is valid and may read it"));
  }
  return absl::FailedPreconditionError(absl::StrCat("the server answers HTTP ", status));
}

void HubClient::PauseAfter(int failures) {
  const int asked = std::min(std::exchange(retry_after_seconds_, 0), kMaxRetryAfterSeconds);
  if (asked > 1) LOG(WARNING) << "The Hub is busy; trying again in " << asked << " s";
  absl::SleepFor(std::max(absl::Seconds(asked), kFirstPause * (1 << (failures - 1))));
}

absl::StatusOr<std::optional<RemoteFile>> HubClient::FindOnce(const std::string& revision,
                                                              const std::string& name) {
  FileHeaders headers;
  ABSL_ASSIGN_OR_RETURN(const HttpResponse response,
                        Follow({.url = Url(revision, name)},
                               [&](const HttpResponse& hop) { return headers.Add(hop); }));
  // Mirrors leave out the error code.
  const std::string code = response.Header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
  if (response.status >= 400) return Refusal(response, revision);
  if (std::optional<RemoteFile> file = headers.Parse(name)) return file;
  return absl::FailedPreconditionError(
      absl::StrCat("the answer for ", name,
                   " lacks a valid commit, ETag or size; check HF_ENDPOINT and any proxy"));
}

absl::StatusOr<std::optional<RemoteFile>> HubClient::Find(const std::string& revision,
                                                          const std::string& name) {
  for (int failures = 1;; ++failures) {
    absl::StatusOr<std::optional<RemoteFile>> file = FindOnce(revision, name);
    if (!absl::IsUnavailable(file.status()) || failures == attempts_) return file;
    VLOG(1) << "Asking again for " << name << ": " << file.status().message();
    PauseAfter(failures);
  }
}

absl::Status HubClient::Read(const RemoteFile& file, int64_t offset, const BodySink& sink) {
  int64_t furthest = offset;
  int failures = 0;
  const BodySink tracked = [&](int64_t position, std::string_view bytes) {
    offset = position + std::ssize(bytes);
    if (offset > file.size) {
      return absl::DataLossError(absl::StrCat(file.name, " is longer than the server announced"));
    }
    if (offset > furthest) {
      furthest = offset;
      failures = 0;
    }
    return sink(position, bytes);
  };
  while (offset < file.size) {
    // Each attempt starts at the Hub, because the addresses at its CDN expire.
    const absl::StatusOr<HttpResponse> response =
        Follow({.url = Url(file.commit, file.name), .body = tracked, .offset = offset},
               [](const HttpResponse&) { return false; });
    absl::Status status = response.status();
    if (status.ok() && response->status >= 300) status = Refusal(*response, file.commit);
    if (status.ok() && offset < file.size) status = absl::UnavailableError("the data ended early");
    if (absl::IsNotFound(status)) {  // Find has just seen the file, so the model's name is right.
      status = absl::UnavailableError(absl::StrCat("the server answers HTTP ", response->status));
    }
    if (!absl::IsUnavailable(status)) return status;
    if (++failures == attempts_) {
      return absl::UnavailableError(absl::StrCat(file.name, " broke off: ", status.message()));
    }
    VLOG(1) << "Resuming " << file.name << ": " << status.message();
    PauseAfter(failures);
  }
  return absl::OkStatus();
}

}  // namespace nybble
