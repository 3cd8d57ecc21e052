// nybble-quantize, which `nybble quantize` becomes. It is a program of its own so that the other
// commands do not load OpenBLAS and start its threads.
#include "absl/status/status_macros.h"
#include "cli/quantize/job.h"
#include "common/program/flag_values.h"
#include "common/program/logging.h"
#include "common/program/serve_flags.h"

namespace nybble {
namespace {

Command QuantizeCommand(QuantizeSettings& settings) {
  GptqSettings& gptq = settings.gptq;
  Command command{.name = "nybble quantize",
                  .summary = "Makes a GPTQ checkpoint of a model, and prints its folder.",
                  .flags = ModelFlags(settings.model),
                  .footer = "After an interruption, the same command goes on from the last layer."};
  command.flags.insert(
      command.flags.end(),
      {{"--calibration", TextValue(settings.calibration, "FILE"),
        R"(Text like that which the model will see: plain, or JSON Lines with a "text" field)"},
       {"--output", TextValue(settings.output, "DIR"), "The folder to make"},
       {"--bits", ChoiceValue<int>(gptq.bits, {{"4", 4}, {"8", 8}}), "Of a weight (default: 4)"},
       {"--group-size", ChoiceValue<int>(gptq.group_size, {{"32", 32}, {"64", 64}, {"128", 128}}),
        "Weights that share a scale (default: 64)"},
       {"--act-order", Switch(gptq.act_order), "Group the inputs by the size of their activations"},
       {"--asymmetric", Switch(gptq.asymmetric),
        "Give each group a zero point: closer to the model, but fewer engines load it"},
       {"--calibration-tokens", IntegerValue(settings.calibration_tokens, 64, 1 << 22),
        WithDefault("The most to use, from the file's start", settings.calibration_tokens)},
       {"--sequence-length", IntegerValue(settings.sequence_length, 16, 1 << 17),
        WithDefault("Longer documents are cut", settings.sequence_length)},
       {"--threads", IntegerValue(settings.threads, 1, 1024),
        "CPU threads (default: the available cores)"}});
  return command;
}

absl::Status Run(const std::vector<std::string>& arguments) {
  ABSL_RETURN_IF_ERROR(SetUpLogging("nybble"));
  QuantizeSettings settings;
  ABSL_ASSIGN_OR_RETURN(const Parsed parsed,
                        ParseCommandLine(QuantizeCommand(settings), arguments));
  if (parsed == Parsed::kAnswered) return absl::OkStatus();
  if (settings.calibration.empty() || settings.output.empty()) {
    return absl::InvalidArgumentError(
        "`nybble quantize` needs --calibration FILE and --output DIR; see its --help");
  }
  return QuantizeModel(settings);
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) { return nybble::RunMain(argc, argv, nybble::Run); }
