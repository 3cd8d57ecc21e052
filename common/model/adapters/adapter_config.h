// The settings of a LoRA adapter, as PEFT writes them to adapter_config.json.

#ifndef NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_CONFIG_H_
#define NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_CONFIG_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/json.h"

struct pcre2_real_code_8;

namespace nybble::inline model {

inline constexpr int kMaxAdapterRank = 4096;

// An adapted linear computes W x + scale * B (A x), where A has `rank` rows.
struct LowRank {
  int rank = 0;
  float scale = 1;
};

class AdapterConfig {
 public:
  // Refuses, by its key, every setting that asks for other arithmetic than that. Errors begin with
  // `origin`.
  static absl::StatusOr<AdapterConfig> Parse(const Json& json, std::string origin);

  // `module` is a name in transformers' model, such as model.layers.0.mlp.up_proj.
  absl::StatusOr<LowRank> Of(std::string_view module) const;

  // The Hub id or folder of the model that it was trained on. It may be empty.
  const std::string& base_model() const { return base_model_; }

 private:
  // A setting that may differ by module. The first pattern that matches a module's name counts.
  struct Setting {
    struct Override {
      std::shared_ptr<const pcre2_real_code_8> pattern;
      double value = 0;
    };

    double usual = 0;
    std::vector<Override> overrides;
  };

  absl::StatusOr<double> ValueFor(const Setting& setting, std::string_view module) const;

  std::string origin_;
  std::string base_model_;
  Setting rank_;
  Setting alpha_;
  bool is_rank_stabilized_ = false;  // rsLoRA
};

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_ADAPTERS_ADAPTER_CONFIG_H_
