#include "common/model/families/common/hybrid.h"

#include <algorithm>
#include <string>
#include <utility>

namespace nybble::families {

void SetRecurrentLayers(const JsonCursor& json, const RecurrenceSpec& recurrence,
                        absl::FunctionRef<bool(int layer)> attends, ModelConfig& config) {
  const JsonCursor types = json["layer_types"];
  const int count = config.layer_count();
  bool valid = !types.is_set() || (types.is_list() && std::cmp_equal(types.size(), count));
  for (int layer = 0; layer < count && valid; ++layer) {
    const std::string usual = attends(layer) ? "full_attention" : "linear_attention";
    const std::string type = types.is_set() ? types.Item(layer).Name("") : usual;
    if (type == "linear_attention" || type == "conv") {
      config.layers[layer].recurrence = recurrence;
    } else {
      valid = type == "full_attention" || type == "attention";
    }
  }
  if (!valid) types.Reject("full_attention, linear_attention or conv for each layer");
  const auto is_recurrent = [](const LayerSpec& layer) { return layer.recurrence.has_value(); };
  if (std::ranges::all_of(config.layers, is_recurrent)) {
    json.FailDocument("no layer has full attention, and Nybble needs at least one that does");
  }
}

}  // namespace nybble::families
