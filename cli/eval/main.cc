// nybble-eval, which `nybble eval` becomes.
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/eval/evaluation.h"
#include "cli/eval/report.h"
#include "common/program/flag_values.h"
#include "common/program/logging.h"
#include "common/program/serve_flags.h"

namespace nybble {
namespace {

Command EvalCommand(EvalSettings& settings, bool& json) {
  Command command{
      .name = "nybble eval",
      .summary =
          "Measures what quantizing costs on a model: runs a text with the formats that the "
          "flags choose and with the weights of --baseline and an fp16 cache, "
          "and compares the two.",
      .flags = {
          {"--text", TextValue(settings.text, "FILE"),
           R"(Text like that which the model will see: plain, or JSON Lines with a "text" field)"},
          {"--context", IntegerValue(settings.context, 256, 1 << 22),
           WithDefault("Tokens in a window of the text", "2048, or the model's context if less")},
          {"--windows", IntegerValue(settings.windows, 1, 1 << 14),
           WithDefault("The most windows to use", settings.windows)},
          {"--baseline", TextValue(settings.baseline, "MODEL"),
           WithDefault("The model that a quantized checkpoint was made from", "--model-id")},
          {"--baseline-revision", TextValue(settings.baseline_revision, "NAME"),
           WithDefault("Its branch, tag or commit on the Hub", settings.baseline_revision)},
          {"--cache-only", Switch(settings.cache_only),
           "Quantize the baseline's weights too, so that only the cache differs"},
          {"--no-retrieval", Switch(settings.no_retrieval),
           "Plant no facts, which take as long as five windows"},
          {"--json", Switch(json), "Print one JSON object in place of the table"}}};
  command.Add(ShardFlags(settings.serve));
  return command;
}

absl::Status Run(const std::vector<std::string>& arguments) {
  ABSL_RETURN_IF_ERROR(SetUpLogging("nybble"));
  EvalSettings settings;
  bool json = false;
  ABSL_ASSIGN_OR_RETURN(const Parsed parsed,
                        ParseCommandLine(EvalCommand(settings, json), arguments));
  if (parsed == Parsed::kAnswered) return absl::OkStatus();
  if (settings.text.empty())
    return absl::InvalidArgumentError("`nybble eval` needs --text FILE; see its --help");
  if (settings.cache_only && !settings.baseline.empty()) {
    return absl::InvalidArgumentError("give either --baseline or --cache-only, not both");
  }
  ABSL_ASSIGN_OR_RETURN(const Evaluation evaluation, Evaluate(settings));
  absl::PrintF("%s", json ? ReportAsJson(evaluation) : ReportAsTable(evaluation));
  return absl::OkStatus();
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) { return nybble::RunMain(argc, argv, nybble::Run); }
