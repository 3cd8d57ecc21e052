// The settings of a server. `nybble serve`, the router and the shards all take the same ones.
#ifndef NYBBLE_COMMON_OPTIONS_H_
#define NYBBLE_COMMON_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/fast_paths.h"

namespace nybble {

inline constexpr int kMaxTokenLimit = 1 << 24;  // Of a prompt plus its output.

// The defaults of --max-batch-prefill-tokens. A GPU needs longer chunks, over which it spreads the
// cost of expanding quantized weights.
inline constexpr int kCpuPrefillTokens = 512;
inline constexpr int kGpuPrefillTokens = 2048;

enum class Device { kAuto, kCpu, kCuda };
enum class LoadFormat { kAuto, kDummy };

// The two 16-bit types, for --dtype.
enum class Dtype { kFloat16, kBfloat16 };

// kFloat16 is either Dtype.
enum class WeightPrecision { kFloat16, kInt8, kInt4, kNf4, kFp4, kFp8 };

// The values of --quantize. The last four only say what a checkpoint already is.
enum class Quantize { kInt8, kInt4, kNf4, kFp4, kFp8, kGptq, kAwq, kMarlin, kCompressedTensors };

enum class KvFormat { kFp16, kInt8, kK8v4, kInt4, kK4v2, kInt2 };

// The spelling that --kv-cache-dtype takes.
constexpr std::string_view KvFormatName(KvFormat format) {
  switch (format) {
    case KvFormat::kFp16:
      return "fp16";
    case KvFormat::kInt8:
      return "int8";
    case KvFormat::kK8v4:
      return "k8v4";
    case KvFormat::kInt4:
      return "int4";
    case KvFormat::kK4v2:
      return "k4v2";
    case KvFormat::kInt2:
      return "int2";
  }
  return "";
}

struct ModelOptions {
  std::string model_id = "HuggingFaceTB/SmolLM2-135M-Instruct";  // A Hub id or a folder.
  std::string revision = "main";
  LoadFormat load_format = LoadFormat::kAuto;
  std::string hub_cache;  // Default: where huggingface_hub keeps its own.
};

enum class RopeScaling { kLinear, kDynamic };

// Either one replaces the scaling in config.json.
struct RopeOptions {
  std::optional<RopeScaling> scaling;  // Default: linear.
  std::optional<double> factor;        // Default: 1.

  bool is_set() const { return scaling || factor; }
};

// What one request may ask for.
struct RequestOptions {
  int max_best_of = 128;            // Sequences for one prompt.
  int max_client_batch_size = 128;  // Prompts.
  int max_stop_sequences = 64;
  int max_top_n_tokens = 20;
  bool special_tokens_in_messages = false;  // A message's text may spell them.
  bool shares_prefix_cache = false;         // Among bearer tokens and end users.
};

struct HttpOptions {
  int port = 3000;                            // 0 takes any free port.
  int64_t payload_limit = int64_t{16} << 20;  // Bytes of a request's body.
  std::vector<std::string> cors_origins;      // "*" allows all.
};

// PEM files. Both are empty, or neither.
struct TlsOptions {
  std::string cert_file;
  std::string key_file;

  bool is_set() const { return !cert_file.empty(); }
};

// Given directly or in a file, which ReadSecret settles.
struct SecretOption {
  std::string value;
  std::string file;

  bool is_set() const { return !value.empty() || !file.empty(); }
};

// In seconds.
struct Timeouts {
  int step = 120;               // For a step on a GPU, or a layer on the CPU.
  int shard = 20;               // Of silence from a process.
  std::optional<int> recovery;  // Default: by the shards' load time.
  int drain = 90;
};

struct TelemetryOptions {
  std::optional<int> prometheus_port;
  bool json_output = false;
  int profile_steps = 0;      // In each breakdown by kernel. 0 makes none.
  std::string otlp_endpoint;  // Empty exports no traces.
  std::string otlp_service_name = "nybble";
  std::optional<double>
      otlp_sampling_ratio;  // Of the requests that bring no decision of their own.
};

struct ServeOptions {
  ModelOptions model;
  std::string chat_template;           // A file, or the template itself. Default: the model's.
  std::string tokenizer_config_path;   // Read for chat in place of the model's own.
  std::string served_model_name;       // What clients are told. Default: the model's id.
  bool uses_generation_config = true;  // For sampling. Its end tokens always count.
  std::string generation_overrides;    // A JSON object with keys of that file.

  int num_shard = 1;
  bool num_shard_is_default = true;  // Then `nybble serve` makes it the number of GPUs.
  Device device = Device::kAuto;
  std::optional<int> threads;  // Over a host's shards. Default: the cores this process may use.
  double cuda_memory_fraction = 1;  // Of each GPU's memory.
  bool skip_self_test = false;
  FastPaths disabled_fast_paths;

  std::optional<Dtype> dtype;                    // Default: bf16 for a bf16 checkpoint, else fp16.
  std::optional<Quantize> quantize;              // Default: as the checkpoint is.
  std::optional<WeightPrecision> quantize_head;  // Default: int8 if quantizing, else unchanged.
  KvFormat kv_cache_dtype = KvFormat::kInt8;
  std::optional<int64_t> kv_cache_memory;  // Bytes per shard.
  int64_t kv_host_memory = 0;              // The same.
  bool prefix_caching = true;
  RopeOptions rope;

  std::optional<int> max_input_tokens;  // Default: one below the total.
  std::optional<int> max_total_tokens;  // Default: the model's context, or what the cache holds.
  std::optional<int> max_batch_prefill_tokens;  // In one step. Default: by the device.
  int max_concurrent_requests = 128;            // Queued plus running.
  std::optional<int> max_batch_size;            // Running. Default: as many as the shards take.
  int speculate = 0;  // The most tokens to guess for a sequence in a step.
  RequestOptions requests;

  std::string hostname = "127.0.0.1";
  HttpOptions http;
  TlsOptions tls;
  SecretOption api_key;         // Without one, everyone is let in.
  int max_connections = 16384;  // On each port.
  int grpc_port = 50051;        // 0 takes any free port.
  std::string shard_uds_path;   // Shard r listens on the Unix socket "<shard_uds_path>-<r>",
  std::vector<std::string> shard_addresses;  // or if these are given, on the r-th HOST:PORT.
  SecretOption shard_secret;
  std::optional<int> shard_health_port;

  Timeouts timeouts;
  TelemetryOptions telemetry;

  bool print_address = false;
  std::vector<std::string> notices;  // For the log: settings that were ignored or replaced.
};

}  // namespace nybble

#endif  // NYBBLE_COMMON_OPTIONS_H_
