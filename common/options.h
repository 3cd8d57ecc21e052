// The settings of a server. `nybble serve`, the router and the shards all take the same ones.
#ifndef NYBBLE_COMMON_OPTIONS_H_
#define NYBBLE_COMMON_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nybble {

enum class Device { kAuto, kCpu, kCuda };
enum class LoadFormat { kAuto, kDummy };

// kFloat16 keeps a bf16 checkpoint in bf16, and holds any other in fp16.
enum class WeightPrecision { kFloat16, kInt8, kInt4, kNf4, kFp4, kFp8 };

// The values of --quantize. The last four only say what a checkpoint already is.
enum class Quantize { kInt8, kInt4, kNf4, kFp4, kFp8, kGptq, kAwq, kMarlin, kCompressedTensors };

enum class KvFormat { kFp16, kInt8, kInt4 };

// The spelling that --kv-cache-dtype takes.
constexpr std::string_view KvFormatName(KvFormat format) {
  switch (format) {
    case KvFormat::kFp16:
      return "fp16";
    case KvFormat::kInt8:
      return "int8";
    case KvFormat::kInt4:
      return "int4";
  }
  return "";
}

struct ModelOptions {
  std::string model_id = "HuggingFaceTB/SmolLM2-135M-Instruct";  // A Hub id or a folder.
  std::string revision = "main";
  LoadFormat load_format = LoadFormat::kAuto;
};

struct ServeOptions {
  ModelOptions model;

  int num_shard = 1;
  bool num_shard_is_default = true;  // Then `nybble serve` makes it the number of GPUs.
  Device device = Device::kAuto;
  std::optional<int> threads;  // Over a host's shards. Default: the cores this process may use.
  int step_timeout = 120;      // Seconds that a GPU may take for a step, or to reach the others.

  std::optional<Quantize> quantize;              // Default: as the checkpoint is.
  std::optional<WeightPrecision> quantize_head;  // Default: int8 if quantizing, else unchanged.
  KvFormat kv_cache_dtype = KvFormat::kInt8;
  std::optional<int64_t> kv_cache_memory;  // Bytes per shard.

  std::optional<int> max_input_tokens;  // Default: one below the total.
  std::optional<int> max_total_tokens;  // Default: the model's context, or what the cache holds.
  int max_batch_prefill_tokens = 512;   // Prompt tokens in one step.
  int max_concurrent_requests = 128;    // Queued plus running.

  std::string hostname = "127.0.0.1";
  int grpc_port = 50051;       // 0 takes any free port.
  std::string shard_uds_path;  // Shard r listens on the Unix socket "<shard_uds_path>-<r>",
  std::vector<std::string> shard_addresses;  // or if these are given, on the r-th HOST:PORT.
};

}  // namespace nybble

#endif  // NYBBLE_COMMON_OPTIONS_H_
