// `nybble download`.
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "common/hub/model_source.h"
#include "common/program/flag_values.h"
#include "common/program/serve_flags.h"

namespace nybble {

absl::Status RunDownload(const std::vector<std::string>& arguments) {
  ModelOptions options;
  Command command{
      .name = "nybble download",
      .summary =
          "Fetches the newest commit of a model into the Hugging Face cache, and prints "
          "its folder.",
      .flags = ModelFlags(options),
      .footer =
          "HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply as for "
          "huggingface_hub."};
  command.flags.push_back({"MODEL", TextValue(options.model_id, "TEXT"), "The same as --model-id"});
  ABSL_ASSIGN_OR_RETURN(const Parsed parsed, ParseCommandLine(command, arguments));
  if (parsed == Parsed::kAnswered) return absl::OkStatus();

  const ModelRequest request{
      .model_id = options.model_id, .revision = options.revision, .update = true};
  ABSL_ASSIGN_OR_RETURN(const ResolvedModel model, ResolveModel(request, HubSettingsFor(options)));
  absl::PrintF("%s\n", model.folder.string());
  return absl::OkStatus();
}

}  // namespace nybble
