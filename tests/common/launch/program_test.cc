#include <cstdlib>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/status_matchers.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/launch/serve_flags.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace nybble::launch {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class ServeFlagsTest : public testing::Test {
 protected:
  void SetUp() override { ClearVariables(); }
  void TearDown() override { ClearVariables(); }

  absl::Status Parse(const std::vector<std::string>& arguments) {
    options_ = {};
    ABSL_RETURN_IF_ERROR(ParseCommandLine(command_, arguments).status());
    return CheckServeOptions(options_);
  }

  std::string Error(const std::vector<std::string>& arguments) {
    return std::string(Parse(arguments).message());
  }

  void ClearVariables() {
    for (const Flag& flag : command_.flags) {
      for (const std::string& variable : flag.variables) unsetenv(variable.c_str());
    }
  }

  ServeOptions options_;
  Command command_ = ServeCommand("serve", "", options_);
};

TEST_F(ServeFlagsTest, FillsEveryOption) {
  ABSL_ASSERT_OK(Parse({"--model-id", "a/b", "--revision=v2", "--load-format=Dummy",
                        "--num-shard=3", "--device=CPU", "--threads=6", "--quantize=INT4",
                        "--quantize-head=fp16", "--kv-cache-dtype=int4", "--kv-cache-memory=2MiB",
                        "--max-input-tokens=10", "--max-total-tokens=11",
                        "--max-batch-prefill-tokens=12", "--max-concurrent-requests=13",
                        "--hostname=::", "--grpc-port=0", "--shard-uds-path=/run/s"}));
  EXPECT_EQ(options_.model.model_id, "a/b");
  EXPECT_EQ(options_.model.revision, "v2");
  EXPECT_EQ(options_.model.load_format, source::LoadFormat::kDummy);
  EXPECT_EQ(options_.num_shard, 3);
  EXPECT_EQ(options_.device, Device::kCpu);
  EXPECT_EQ(options_.threads, 6);
  EXPECT_EQ(options_.quantize, Quantize::kInt4);
  EXPECT_EQ(options_.quantize_head, WeightPrecision::kFloat16);
  EXPECT_EQ(options_.kv_cache_dtype, KvFormat::kInt4);
  EXPECT_EQ(options_.kv_cache_memory, 2097152);
  EXPECT_EQ(options_.max_input_tokens, 10);
  EXPECT_EQ(options_.max_total_tokens, 11);
  EXPECT_EQ(options_.max_batch_prefill_tokens, 12);
  EXPECT_EQ(options_.max_concurrent_requests, 13);
  EXPECT_EQ(options_.hostname, "::");
  EXPECT_EQ(options_.grpc_port, 0);
  EXPECT_EQ(options_.shard_uds_path, "/run/s");
}

TEST_F(ServeFlagsTest, TheLastFlagWinsOverEarlierOnesAndVariables) {
  setenv("NUM_SHARD", "junk", 1);
  setenv("MODEL_ID", "a/b\r\n", 1);
  ABSL_ASSERT_OK(Parse({"--num-shard=2", "--num-shard=3"}));
  EXPECT_EQ(options_.num_shard, 3);
  EXPECT_EQ(options_.model.model_id, "a/b");
  EXPECT_THAT(Error({}), HasSubstr("NUM_SHARD (--num-shard) is \"junk\""));
}

TEST_F(ServeFlagsTest, IgnoresWhatContainersSet) {
  setenv("HOSTNAME", "pod-7", 1);
  setenv("GRPC_PORT", "tcp://10.0.0.1:80", 1);
  setenv("QUANTIZE", "", 1);
  ABSL_ASSERT_OK(Parse({}));
  EXPECT_EQ(options_.hostname, "127.0.0.1");
  EXPECT_EQ(options_.grpc_port, 50051);
  EXPECT_EQ(options_.quantize, std::nullopt);
}

TEST_F(ServeFlagsTest, ErrorsNameTheFlagAndTheValidValues) {
  EXPECT_EQ(Error({"--device=tpu"}), "--device is \"tpu\"; it must be auto, cpu or cuda");
  for (const char* port : {"-1", "65536", "1.5", "80x", "99999999999", ""}) {
    EXPECT_THAT(Error({"--grpc-port", port}), HasSubstr("from 0 to 65535")) << port;
  }
  EXPECT_THAT(Error({"--threads"}), HasSubstr("--threads"));
  EXPECT_THAT(Error({"--prot=80"}), HasSubstr("unknown flag --prot;"));
  EXPECT_THAT(Error({"gpt2"}), HasSubstr("unexpected argument \"gpt2\""));
  EXPECT_THAT(Error({"--max-input-tokens=8", "--max-total-tokens=8"}), HasSubstr("must be below"));
}

TEST_F(ServeFlagsTest, TakesATgiCommandLine) {
  ABSL_ASSERT_OK(Parse({"--max-input-length",
                        "100",
                        "-p",
                        "80",
                        "--sharded",
                        "true",
                        "--num-shard",
                        "2",
                        "--dtype",
                        "bfloat16",
                        "--cuda-memory-fraction",
                        "0.5",
                        "--max-best-of",
                        "3",
                        "--max-stop-sequences",
                        "6",
                        "--max-top-n-tokens",
                        "5",
                        "--payload-limit",
                        "2000000",
                        "--cors-allow-origin",
                        "https://A.example/",
                        "--api-key",
                        "k",
                        "--kv-cache-dtype",
                        "fp8_e4m3fn",
                        "--trust-remote-code"}));
  EXPECT_EQ(options_.max_input_tokens, 100);
  EXPECT_EQ(options_.http.port, 80);
  EXPECT_EQ(options_.num_shard, 2);
  EXPECT_EQ(options_.dtype, Dtype::kBfloat16);
  EXPECT_EQ(options_.cuda_memory_fraction, 0.5);
  EXPECT_EQ(options_.requests.max_best_of, 3);
  EXPECT_EQ(options_.requests.max_stop_sequences, 6);
  EXPECT_EQ(options_.requests.max_top_n_tokens, 5);
  EXPECT_EQ(options_.http.payload_limit, 2'000'000);
  EXPECT_THAT(options_.http.cors_origins, ElementsAre("https://a.example"));
  EXPECT_EQ(options_.api_key.value, "k");
  EXPECT_EQ(options_.kv_cache_dtype, KvFormat::kInt8);
  EXPECT_THAT(options_.notices, ElementsAre(HasSubstr("fp8_e4m3fn gives int8"),
                                            HasSubstr("--trust-remote-code is ignored")));
}

TEST_F(ServeFlagsTest, TakesTheVariablesOfTgiAndSageMaker) {
  for (const auto& [name, value] : {std::pair{"MODEL_ID", "image/default"},
                                    {"HF_MODEL_ID", "a/b"},
                                    {"HF_MODEL_REVISION", "v2"},
                                    {"SM_NUM_GPUS", "4"},
                                    {"HF_MODEL_QUANTIZE", "bitsandbytes-nf4"},
                                    {"PORT", "80"},
                                    {"SAGEMAKER_BIND_TO_PORT", "8080"},
                                    {"MAX_INPUT_LENGTH", "9"},
                                    {"TRUST_REMOTE_CODE", "false"},
                                    {"LORA_ADAPTERS", ""}}) {
    setenv(name, value, 1);
  }
  ABSL_ASSERT_OK(Parse({}));
  EXPECT_EQ(options_.model.model_id, "a/b");
  EXPECT_EQ(options_.model.revision, "v2");
  EXPECT_EQ(options_.num_shard, 4);
  EXPECT_EQ(options_.quantize, Quantize::kNf4);
  EXPECT_EQ(options_.http.port, 8080);
  EXPECT_EQ(options_.max_input_tokens, 9);
  EXPECT_THAT(options_.notices, ElementsAre());
}

TEST_F(ServeFlagsTest, RefusesTgiFlagsThatWouldChangeResultsOrContradictOthers) {
  EXPECT_THAT(Error({"--weights-cache-override=/a"}), HasSubstr("give --model-id"));
  EXPECT_THAT(Error({"--max-input-length=8", "--max-input-tokens=9"}), HasSubstr("the same as"));
  EXPECT_THAT(Error({"--sharded=false", "--num-shard=2"}), HasSubstr("--sharded"));
  EXPECT_THAT(Error({"--port=50051"}), HasSubstr("are both 50051"));
}

TEST_F(ServeFlagsTest, TakesAdaptersInTgisForms) {
  ABSL_ASSERT_OK(Parse({"--lora-adapters", "a/b, c/d@v2,e = f/g@refs/pr/1,\r\n",
                        "--lora-adapters=h=/runs/lr=1e-4@2,./x=y@z"}));
  std::vector<std::string> entries;
  for (const source::AdapterOption& adapter : options_.adapters) {
    entries.push_back(adapter.id + " " + adapter.location + " " + adapter.revision);
  }
  EXPECT_THAT(entries, ElementsAre("a/b a/b main", "c/d c/d v2", "e f/g refs/pr/1",
                                   "h /runs/lr=1e-4@2 main", "./x=y@z ./x=y@z main"));
}

TEST_F(ServeFlagsTest, RefusesAdaptersWithoutOneClearName) {
  for (const char* entry : {"=a/b", "a=", "a/b@", "@v2", "a\x1b=b/c"}) {
    EXPECT_THAT(Error({"--lora-adapters", entry}), HasSubstr("name=owner/repo@revision")) << entry;
  }
  EXPECT_THAT(Error({"--lora-adapters=a/b@v1,a/b@v2"}), HasSubstr("a/b to two adapters"));
  EXPECT_THAT(Error({"--served-model-name=m", "--lora-adapters=m=a/b"}), HasSubstr("the model's"));
}

TEST_F(ServeFlagsTest, TakesAVllmCommandLine) {
  setenv("NUM_SHARD", "junk", 1);
  ABSL_ASSERT_OK(Parse(absl::StrSplit(
      "--model a/b --hostname=a --host b --max_model_len 32K --tensor-parallel-size 2 -pp 1 "
      "--dtype half --kv-cache-dtype auto -q bitsandbytes --max-num-seqs 7 --enforce-eager "
      "--max-num-batched-tokens 1.5k --no-enable-prefix-caching --generation-config vllm "
      "--gpu-memory-utilization 0.5 --download-dir /d --seed 0",
      ' ')));
  EXPECT_EQ(options_.model.model_id, "a/b");
  EXPECT_EQ(options_.hostname, "b");
  EXPECT_EQ(options_.max_total_tokens, 32768);
  EXPECT_EQ(options_.num_shard, 2);
  EXPECT_EQ(options_.dtype, Dtype::kFloat16);
  EXPECT_EQ(options_.kv_cache_dtype, KvFormat::kFp16);
  EXPECT_EQ(options_.quantize, Quantize::kNf4);
  EXPECT_EQ(options_.max_batch_size, 7);
  EXPECT_EQ(options_.disabled_fast_paths, FastPaths({FastPath::kGraphs}));
  EXPECT_EQ(options_.max_batch_prefill_tokens, 1500);
  EXPECT_FALSE(options_.prefix_caching);
  EXPECT_FALSE(options_.generation_config.uses_file);
  EXPECT_EQ(options_.cuda_memory_fraction, 0.5);
  EXPECT_EQ(options_.model.hub_cache, "/d");
  EXPECT_THAT(options_.notices, ElementsAre(HasSubstr("--seed is ignored")));
  ABSL_ASSERT_OK(Parse({"-tp=1", "--max-model-len", "-1", "--dtype=auto"}));
  EXPECT_EQ(options_.max_total_tokens, std::nullopt);
}

TEST_F(ServeFlagsTest, IgnoresVllmFlagsForWhatTheModelsFilesTell) {
  ABSL_ASSERT_OK(Parse({"--enable-auto-tool-choice", "--tool-call-parser", "hermes",
                        "--reasoning-parser", "qwen3", "--runner", "pooling"}));
  EXPECT_THAT(options_.notices,
              testing::UnorderedElementsAre(
                  HasSubstr("--enable-auto-tool-choice is ignored"), HasSubstr("--chat-format"),
                  HasSubstr("--reasoning-format"), HasSubstr("modules.json")));
}

TEST_F(ServeFlagsTest, RefusesVllmFlagsWithAdviceAndWithoutTheirValues) {
  EXPECT_THAT(Error({"--pipeline-parallel-size", "2"}), HasSubstr("use --tensor-parallel-size"));
  EXPECT_THAT(Error({"--lora-modules", "a=b"}), HasSubstr("use --lora-adapters"));
  EXPECT_THAT(Error({"--hf-token", "hf_1"}), AllOf(HasSubstr("HF_TOKEN"), Not(HasSubstr("hf_1"))));
}

TEST_F(ServeFlagsTest, VllmsNamesAreNoVariables) {
  const std::vector<const char*> names = {"HOST",   "MODEL",     "SEED",         "TASK",
                                          "CONFIG", "TOKENIZER", "QUANTIZATION", "MAX_MODEL_LEN"};
  for (const char* name : names) setenv(name, "junk", 1);
  ABSL_EXPECT_OK(Parse({}));
  EXPECT_EQ(options_.hostname, "127.0.0.1");
  EXPECT_EQ(options_.model.model_id, source::ModelOptions().model_id);
  EXPECT_THAT(options_.notices, ElementsAre());
  for (const char* name : names) unsetenv(name);
}

TEST_F(ServeFlagsTest, SuggestsWhatAnUnknownFlagMayHaveMeant) {
  EXPECT_EQ(Error({"--quantise", "int4"}), "unknown flag --quantise; did you mean --quantize?");
  EXPECT_EQ(Error({"--prot=80"}), "unknown flag --prot; did you mean --port?");
  EXPECT_THAT(Error({"--max-model-length=8"}), HasSubstr("did you mean --max-model-len?"));
  EXPECT_THAT(Error({"--shards=2"}), HasSubstr("did you mean --num-shard or "));
  EXPECT_EQ(Error({"--frobnicate"}), "unknown flag --frobnicate; see `serve --help`");
}

TEST_F(ServeFlagsTest, AFlagNeverBecomesTheValueOfAnother) {
  EXPECT_THAT(Error({"--api-key", "--json-output"}), HasSubstr("--api-key has no value"));
  EXPECT_THAT(Error({"--api-key=", "--json-output"}), HasSubstr("--api-key is \"\""));
  ABSL_ASSERT_OK(Parse({"--api-key", "--abc=", "--json-output", "--json-output=false"}));
  EXPECT_EQ(options_.api_key.value, "--abc=");
  EXPECT_FALSE(options_.telemetry.json_output);
}

TEST_F(ServeFlagsTest, TheSamplingRatioRunsFrom0To1) {
  ABSL_ASSERT_OK(Parse({"--otlp-sampling-ratio=0"}));
  EXPECT_EQ(options_.telemetry.otlp_sampling_ratio, 0);
  for (const char* ratio : {"1.01", "-0.1", "nan"}) {
    EXPECT_THAT(Error({"--otlp-sampling-ratio", ratio}), HasSubstr("from 0 to 1"));
  }
}

TEST_F(ServeFlagsTest, SocketPathsEndAt107Bytes) {
  const std::string path(105, 'x');
  ABSL_EXPECT_OK(Parse({"--shard-uds-path", path, "--num-shard=10"}));
  EXPECT_THAT(Error({"--shard-uds-path", path, "--num-shard=11"}), HasSubstr("too long"));
}

TEST(PrintableTest, EscapesControlsAndBrokenUtf8Only) {
  EXPECT_EQ(Printable("é \"한\" \\ 🙂"), "é \"한\" \\ 🙂");
  EXPECT_EQ(Printable("a\nb\r\x1b[0m\x7f"), R"(a\nb\r\x1b[0m\x7f)");
  EXPECT_EQ(Printable("\xc2\x9b \xff \xe2\x82"), R"(\xc2\x9b \xff \xe2\x82)");
  EXPECT_EQ(Printable(std::string_view("\0\n", 2), "\n"), "\\x00\n");
}

TEST(PrintableTest, IsUtf8) {
  EXPECT_TRUE(IsUtf8(""));
  EXPECT_TRUE(IsUtf8(std::string_view("a\0é", 4)));
  for (const char* text : {"\xff", "a\xc3", "\xc0\x80", "\xed\xa0\x80"}) EXPECT_FALSE(IsUtf8(text));
}

}  // namespace
}  // namespace nybble::launch
