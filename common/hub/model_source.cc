#include "common/hub/model_source.h"

#include <algorithm>
#include <optional>
#include <set>
#include <system_error>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/hub/file_download.h"
#include "common/hub/hub_client.h"
#include "common/hub/model_cache.h"
#include "common/weight_files.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr char kConfig[] = "config.json";
constexpr char kTokenizer[] = "tokenizer.json";
constexpr int kAttempts = 5;

// "name" or "owner/name", by the Hub's rules.
bool IsHubId(std::string_view id) {
  const std::vector<std::string_view> parts = absl::StrSplit(id, '/');
  const auto valid_character = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  const auto valid_part = [&](std::string_view part) {
    return !part.empty() && part.size() <= 96 && part.front() != '.' && part.front() != '-' &&
           std::ranges::all_of(part, valid_character);
  };
  return parts.size() <= 2 && std::ranges::all_of(parts, valid_part) &&
         !absl::StrContains(id, "--") && !absl::StrContains(id, "..");
}

absl::StatusOr<ModelConfig> CheckedConfig(const ModelRequest& request, const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(folder));
  ABSL_RETURN_IF_ERROR(request.check(config));
  return config;
}

// Makes a file of the snapshot present if it can, and tells whether it is.
using Obtain = absl::FunctionRef<absl::StatusOr<bool>(const std::string& name)>;

// Obtains tokenizer.model, if there is one, and the file in which older models list added tokens.
absl::StatusOr<bool> ObtainSentencePiece(Obtain obtain) {
  ABSL_ASSIGN_OR_RETURN(const bool present, obtain("tokenizer.model"));
  if (!present) return false;
  ABSL_RETURN_IF_ERROR(obtain("added_tokens.json").status());
  return true;
}

// Returns the name of a file of the weights that is lacking, or nothing.
absl::StatusOr<std::string> ObtainWeights(const ModelConfig& config, const fs::path& snapshot,
                                          Obtain obtain) {
  std::vector<std::string> candidates = WeightFileCandidates(config);
  std::string usual = candidates.front();
  // Weights that the cache has in one form are not fetched in another.
  std::ranges::stable_partition(candidates, [&](const std::string& name) {
    std::error_code ignored;
    return fs::exists(snapshot / name, ignored);
  });
  for (const std::string& candidate : candidates) {
    ABSL_ASSIGN_OR_RETURN(bool present, obtain(candidate));
    if (!present) continue;
    if (!IsWeightIndex(candidate)) return "";
    ABSL_ASSIGN_OR_RETURN(const std::set<std::string> names, ReadWeightIndex(snapshot / candidate));
    for (const std::string& name : names) {
      ABSL_ASSIGN_OR_RETURN(present, obtain(name));
      if (!present) return name;
    }
    return "";
  }
  return usual;
}

// Obtains the files of one snapshot, the small ones first. Returns the name of the first that the
// model needs and lacks, or nothing if it is complete.
absl::StatusOr<std::string> Gather(const ModelRequest& request, const fs::path& snapshot,
                                   Obtain obtain, bool downloads) {
  ABSL_ASSIGN_OR_RETURN(bool present, obtain(kConfig));
  if (!present) return kConfig;
  ABSL_RETURN_IF_ERROR(obtain("generation_config.json").status());
  for (const QuantizationFile& file : kQuantizationFiles) {
    ABSL_RETURN_IF_ERROR(obtain(file.name).status());
  }
  ABSL_ASSIGN_OR_RETURN(const ModelConfig config, CheckedConfig(request, snapshot));

  ABSL_ASSIGN_OR_RETURN(present, obtain(kTokenizer));
  if (!present) {
    ABSL_ASSIGN_OR_RETURN(present, ObtainSentencePiece(obtain));
  }
  if (!present && request.needs_tokenizer) return kTokenizer;
  for (const char* name :
       {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"}) {
    ABSL_RETURN_IF_ERROR(obtain(name).status());
  }
  if (!request.needs_weights) return "";
  if (downloads && request.check_files) {
    ABSL_RETURN_IF_ERROR(request.check_files(snapshot));
  }
  return ObtainWeights(config, snapshot, obtain);
}

struct CacheState {
  std::string missing = kConfig;     // The first needed file that is not there, if any.
  std::vector<std::string> unknown;  // Files that are not there, and that the Hub may have.
};

absl::StatusOr<CacheState> Inspect(const ModelRequest& request, const ModelCache& cache,
                                   const std::string& commit) {
  CacheState state;
  const auto look = [&](const std::string& name) {
    if (cache.Has(commit, name)) return true;
    if (!cache.IsKnownAbsent(commit, name)) state.unknown.push_back(name);
    return false;
  };
  ABSL_ASSIGN_OR_RETURN(state.missing,
                        Gather(request, cache.Snapshot(commit), look, /*downloads=*/false));
  return state;
}

absl::Status FetchError(const ModelRequest& request, const HubSettings& settings,
                        const absl::Status& status) {
  return {status.code(),
          absl::StrCat("cannot get ", request.model_id, " from ", settings.endpoint, ": ",
                       status.message(),
                       absl::IsUnavailable(status) ? "; check the network and try again" : "")};
}

// Completes `commit` or, without one, the commit that the Hub has for the revision. Returns it.
absl::StatusOr<std::string> Fetch(const ModelRequest& request, const HubSettings& settings,
                                  const ModelCache& cache, std::optional<std::string> commit,
                                  int attempts) {
  HubClient hub(settings, request.model_id, attempts);
  const auto failed = [&](const absl::Status& status) {
    return FetchError(request, settings, status);
  };
  if (!commit) {
    const absl::StatusOr<std::optional<RemoteFile>> config = hub.Find(request.revision, kConfig);
    if (!config.ok()) return failed(config.status());
    if (!*config) {
      return failed(absl::NotFoundError(absl::StrCat(
          "there is no such folder here, and no config.json there at revision \"", request.revision,
          "\"; --model-id must name a model in the transformers format")));
    }
    commit = (*config)->commit;
  }

  const auto download = [&](const std::string& name) -> absl::StatusOr<bool> {
    if (!request.update && cache.Has(*commit, name)) return true;
    if (!request.update && cache.IsKnownAbsent(*commit, name)) return false;
    absl::StatusOr<std::optional<RemoteFile>> found = hub.Find(*commit, name);
    if (!found.ok()) return failed(found.status());
    std::optional<RemoteFile>& file = *found;
    if (file) file->commit = *commit;
    const absl::Status status = file ? DownloadFile(hub, *file, cache, settings.progress_bar)
                                     : cache.MarkAbsent(*commit, name);
    if (!status.ok()) return failed(status);
    return file.has_value();
  };
  ABSL_ASSIGN_OR_RETURN(const std::string missing,
                        Gather(request, cache.Snapshot(*commit), download, /*downloads=*/true));
  if (!missing.empty()) {
    return absl::NotFoundError(absl::StrCat(request.model_id, " has no ", missing,
                                            " at revision \"", request.revision,
                                            "\"; choose a model with safetensors or PyTorch "
                                            "weights and a tokenizer.json or tokenizer.model"));
  }
  ABSL_RETURN_IF_ERROR(cache.SetCommit(request.revision, *commit));
  return *commit;
}

absl::StatusOr<std::string> ResolveCommit(const ModelRequest& request, const HubSettings& settings,
                                          const ModelCache& cache) {
  if (request.update && !settings.offline) {
    return Fetch(request, settings, cache, std::nullopt, kAttempts);
  }
  const std::optional<std::string> commit = cache.CommitOf(request.revision);
  CacheState state;
  if (commit) {
    ABSL_ASSIGN_OR_RETURN(state, Inspect(request, cache, *commit));
  }
  if (!state.missing.empty()) {
    if (!settings.offline) return Fetch(request, settings, cache, commit, kAttempts);
    return absl::NotFoundError(absl::StrCat(request.model_id, " is not a folder, and ",
                                            settings.cache_folder.string(), " lacks its ",
                                            state.missing, " for revision \"", request.revision,
                                            "\"; unset HF_HUB_OFFLINE to download it"));
  }
  // Another program filled the cache, and may have skipped an optional file that matters here.
  if (!state.unknown.empty() && !settings.offline) {
    const absl::Status status = Fetch(request, settings, cache, commit, /*attempts=*/1).status();
    LOG_IF(WARNING, !status.ok()) << "Going on without " << absl::StrJoin(state.unknown, " and ")
                                  << ": " << status.message();
  }
  return *commit;
}

// A download goes to the user's own cache, since the others may be read-only.
ModelCache ChooseCache(const ModelRequest& request, const HubSettings& settings) {
  const auto is_complete = [&](const ModelCache& cache) {
    const std::optional<std::string> commit = cache.CommitOf(request.revision);
    if (!commit) return false;
    const absl::StatusOr<CacheState> state = Inspect(request, cache, *commit);
    return !state.ok() || state->missing.empty();  // A refusal would follow a download too.
  };
  ModelCache own(settings.cache_folder, request.model_id);
  if (request.update || is_complete(own)) return own;
  for (const fs::path& folder : settings.other_cache_folders) {
    if (ModelCache other(folder, request.model_id); is_complete(other)) return other;
  }
  return own;
}

absl::StatusOr<ResolvedModel> ResolveFolder(const ModelRequest& request, const fs::path& folder) {
  if (std::error_code error; !fs::exists(folder / kConfig, error) && !error) {
    return absl::NotFoundError(
        absl::StrCat("the folder ", folder.string(),
                     " has no config.json; give --model-id the folder that holds the model"));
  }
  ABSL_RETURN_IF_ERROR(CheckedConfig(request, folder).status());
  return ResolvedModel{.folder = fs::absolute(folder)};
}

}  // namespace

absl::StatusOr<ResolvedModel> ResolveModel(const ModelRequest& request,
                                           const HubSettings& settings) {
  const fs::path path = ExpandHome(request.model_id);
  std::error_code error;
  if (fs::is_directory(path, error)) return ResolveFolder(request, path);
  if (fs::exists(path, error)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " is a file; give --model-id the folder that holds config.json"));
  }
  if (!IsHubId(request.model_id)) {
    return absl::NotFoundError(
        absl::StrCat("there is no folder ", path.string(),
                     "; give --model-id a model's folder, or a Hub id of the form owner/name"));
  }
  if (!IsSafeRelativePath(request.revision)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--revision \"", request.revision, "\" is not the name of a branch, a tag or a commit"));
  }
  const ModelCache cache = ChooseCache(request, settings);
  ABSL_ASSIGN_OR_RETURN(const std::string commit, ResolveCommit(request, settings, cache));
  return ResolvedModel{.folder = cache.Snapshot(commit), .commit = commit};
}

}  // namespace nybble
