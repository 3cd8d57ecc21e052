// Asks the Hugging Face Hub about the files of one model, and reads them.
#ifndef NYBBLE_COMMON_HUB_HUB_CLIENT_H_
#define NYBBLE_COMMON_HUB_HUB_CLIENT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/hub/http_client.h"
#include "common/hub/hub_settings.h"

namespace nybble {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;  // Safe as a file name. The SHA-256 of a large file, or else the Git blob id.
  int64_t size = 0;
};

class HubClient {
 public:
  // A request is given up after `attempts` failures in a row that brought no new byte.
  HubClient(const HubSettings& settings, std::string model_id, int attempts);

  // Unset if the revision has no such file.
  absl::StatusOr<std::optional<RemoteFile>> Find(const std::string& revision,
                                                 const std::string& name);

  // Reads from `offset` to the end, resuming after failures. If the server cannot resume, the
  // positions that `sink` sees go back to 0.
  absl::Status Read(const RemoteFile& file, int64_t offset, const BodySink& sink);

 private:
  std::string Url(const std::string& revision, const std::string& name) const;

  // Follows redirects until `enough` holds, and returns the last response.
  absl::StatusOr<HttpResponse> Follow(HttpRequest request,
                                      absl::FunctionRef<bool(const HttpResponse&)> enough);

  absl::StatusOr<std::optional<RemoteFile>> FindOnce(const std::string& revision,
                                                     const std::string& name);
  absl::Status Refusal(const HttpResponse& response, const std::string& revision);
  void PauseAfter(int failures);

  HubSettings settings_;
  std::string model_id_;
  int attempts_;
  int retry_after_seconds_ = 0;  // What the last refusal asked for.
  HttpClient http_;
};

}  // namespace nybble

#endif  // NYBBLE_COMMON_HUB_HUB_CLIENT_H_
