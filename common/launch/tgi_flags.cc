#include "common/launch/tgi_flags.h"

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "common/launch/flag_values.h"
#include "common/launch/foreign_flags.h"
#include "common/launch/token_limits.h"

namespace nybble::launch {
namespace {

constexpr std::string_view kBatching = "requests join the batch as soon as the KV cache has room";
constexpr std::string_view kRendezvous = "the router introduces the shards to each other";
constexpr std::string_view kGraphs = "GPUs record graphs unless --disable-fast-paths names them";
constexpr std::string_view kNoReports = "Nybble sends no reports";
constexpr std::string_view kNoWatermark = "requests for a watermark are refused";
constexpr std::string_view kNoTunnel = "Nybble opens no tunnel";

constexpr auto kIgnoredFlags = std::to_array<ForeignFlag>({
    {"--trust-remote-code", false, "Nybble never runs a model's code"},
    {"--validation-workers", true, "long prompts are tokenized on two threads"},
    {"--waiting-served-ratio", true, kBatching},
    {"--max-waiting-tokens", true, kBatching},
    {"--max-batch-total-tokens", true, "--kv-cache-memory sizes the KV cache"},
    {"--cuda-graphs", true, kGraphs},
    {"--enable-cuda-graphs", false, kGraphs},
    {"--disable-custom-kernels", false, "Nybble has only its own kernels"},
    {"--master-addr", true, kRendezvous},
    {"--master-port", true, kRendezvous},
    {"--watermark-gamma", true, kNoWatermark},
    {"--watermark-delta", true, kNoWatermark},
    {"--disable-grammar-support", false, "grammars are always on, and compile in another process"},
    {"--enable-prefill-logprobs", false, "`decoder_input_details` always works"},
    {"--usage-stats", true, kNoReports},
    {"--disable-usage-stats", false, kNoReports},
    {"--disable-crash-reports", false, kNoReports},
    {"--env", false, "the log describes the devices"},
    {"--ngrok", false, kNoTunnel},
    {"--ngrok-authtoken", true, kNoTunnel},
    {"--ngrok-edge", true, kNoTunnel},
});

FlagValue OlderInputLimit(std::optional<int>& limit) {
  return {"N", "a whole number from 1 on, and the same as --max-input-tokens if both are set",
          [&limit](std::string_view text) {
            const std::optional<int> newer = limit;
            return IntegerValue(limit, 1, kMaxTokenLimit).store(text) && (!newer || newer == limit);
          }};
}

FlagValue Sharded(ServeOptions& options) {
  return {"true|false", "true, or false with at most one shard", [&options](std::string_view text) {
            bool sharded = false;
            if (!Switch(sharded).store(text)) return false;
            if (!sharded) options.num_shard_is_default = false;
            return sharded || options.num_shard == 1;
          }};
}

}  // namespace

std::vector<Flag> TgiFlags(ServeOptions& options) {
  std::vector<Flag> flags = {
      {"--max-input-length", OlderInputLimit(options.max_input_tokens)},
      {"--sharded", Sharded(options)},
      Refused(
          {"--weights-cache-override", true, "give --model-id the folder that has the weights"}),
  };
  for (const ForeignFlag& ignored : kIgnoredFlags) {
    flags.push_back(Ignored(ignored, options.notices));
    if (ignored.name == "--env") flags.back().letter = 'e';
  }
  return flags;
}

}  // namespace nybble::launch
