#include "common/launch/adapter_flags.h"

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/json_cursor.h"
#include "common/base/printable.h"
#include "common/model/source/adapter_files.h"
#include "common/model/source/model_resolver.h"

namespace nybble::launch {
namespace {

constexpr size_t kMaxAdapters = 1024;  // The members of a bank.
constexpr size_t kMaxAdapterIdBytes = 1024;

// Such a location is surely a folder, in whose name = and @ are ordinary characters.
bool BeginsAsPath(std::string_view text) {
  return !text.empty() && absl::StrContains("/.~", text.front());
}

// TGI's form: [NAME=]LOCATION[@REVISION].
std::optional<source::AdapterOption> ParseEntry(std::string_view entry) {
  const auto trimmed = [](std::string_view text) {
    return std::string(absl::StripAsciiWhitespace(text));
  };
  source::AdapterOption adapter{.location = trimmed(entry)};
  std::string& location = adapter.location;
  const size_t equals = BeginsAsPath(location) ? std::string::npos : location.find('=');
  if (equals != std::string::npos) {
    adapter.id = trimmed(location.substr(0, equals));
    location = trimmed(location.substr(equals + 1));
  }
  if (const size_t at = location.find('@'); at != std::string::npos && !BeginsAsPath(location)) {
    adapter.revision = location.substr(at + 1);
    location.resize(at);
  }
  if (equals == std::string::npos) adapter.id = location;
  const bool is_valid = !adapter.id.empty() && adapter.id.size() <= kMaxAdapterIdBytes &&
                        Printable(adapter.id) == adapter.id && !location.empty() &&
                        !adapter.revision.empty();
  return is_valid ? std::optional(std::move(adapter)) : std::nullopt;
}

// A quantized copy of a model usually has the original's name within its own.
bool LooksLikeCopyOf(std::string_view original, std::string_view model_id) {
  original = absl::StripSuffix(original, "/");
  return absl::StrContainsIgnoreCase(model_id, original.substr(original.rfind('/') + 1));
}

}  // namespace

Flag AdaptersFlag(std::vector<source::AdapterOption>& adapters) {
  const auto store = [&adapters](std::string_view text) {
    for (const std::string_view entry :
         absl::StrSplit(text, absl::ByAnyChar(",\n"), absl::SkipWhitespace())) {
      std::optional<source::AdapterOption> adapter = ParseEntry(entry);
      if (!adapter) return false;
      adapters.push_back(*std::move(adapter));
    }
    return true;
  };
  return {.name = "--lora-adapters",
          .value = {"NAME=MODEL,...",
                    "entries such as owner/repo, name=owner/repo@revision or name=/folder, with "
                    "commas between",
                    store},
          .help = "LoRA adapters that requests may choose: Hub ids or folders with PEFT's files",
          .group = "Model",
          .variables = {"LORA_ADAPTERS"}};
}

absl::Status CheckAdapterOptions(const ServeOptions& options) {
  if (options.adapters.size() > kMaxAdapters) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--lora-adapters lists ", options.adapters.size(), "; the limit is ", kMaxAdapters));
  }
  const std::string& model =
      options.served_model_name.empty() ? options.model.model_id : options.served_model_name;
  std::set<std::string_view> ids = {model};
  for (const source::AdapterOption& adapter : options.adapters) {
    if (ids.insert(adapter.id).second) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("--lora-adapters gives the name ", adapter.id, " to ",
                     adapter.id == model ? "an adapter, but it is the model's" : "two adapters",
                     "; choose another with NAME=", adapter.location));
  }
  return absl::OkStatus();
}

absl::Status FindAdapters(const source::ModelOptions& model, bool update,
                          std::vector<source::AdapterOption>& adapters) {
  for (source::AdapterOption& adapter : adapters) {
    ABSL_ASSIGN_OR_RETURN(adapter.folder,
                          source::ResolveAdapter(adapter, update, source::HubSettingsFor(model)));
    ABSL_ASSIGN_OR_RETURN(const AdapterConfig config, source::ReadAdapterConfig(adapter.folder));
    LOG_IF(WARNING, !LooksLikeCopyOf(config.base_model(), model.model_id))
        << "The adapter " << adapter.id << " was trained on " << Quoted(config.base_model())
        << "; check that " << model.model_id << " is that model or a copy of it";
  }
  return absl::OkStatus();
}

}  // namespace nybble::launch
