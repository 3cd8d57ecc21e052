#include "cli/quantize/job.h"

#include <cblas.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/quantize/checks.h"
#include "cli/quantize/experts.h"
#include "cli/quantize/gptq_files.h"
#include "cli/quantize/hidden_states.h"
#include "cli/quantize/output_folder.h"
#include "common/base/host_resources.h"
#include "common/base/json.h"
#include "common/base/progress.h"
#include "common/model/other_modalities.h"
#include "common/model/source/model_resolver.h"
#include "common/model/source/model_settings.h"
#include "common/model/source/sentence_modules.h"
#include "shard/load/checkpoint/mapped_file.h"
#include "shard/load/checkpoint/safetensors_writer.h"
#include "shard/load/formats/readers.h"
#include "shard/load/module_names.h"

namespace nybble::quantize {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSampledBytes = 64 << 10;  // Of each tensor, to tell two models apart.

// The shares of a layer's time, for the estimate: its 16-bit pass, and its quantized one.
constexpr int kObserveCost = 3;
constexpr int kAdvanceCost = 1;

std::set<std::string> VectorNames(load::ModelWeights& weights) {
  std::set<std::string> names;
  for (const load::VectorWeights* vector : weights.Vectors()) {
    for (const load::VectorPart& part : vector->parts) names.insert(part.tensor.name);
  }
  return names;
}

// Of weights that are stored as floats.
std::set<std::string> AllNames(load::ModelWeights& weights) {
  std::set<std::string> names = VectorNames(weights);
  for (const load::MatrixWeights* matrix : weights.Matrices()) {
    for (const load::MatrixSource& member : matrix->members) {
      for (const load::MatrixPart& part : member.parts) names.insert(part.stored->floats.name);
    }
  }
  return names;
}

class Job {
 public:
  Job(const QuantizeSettings& settings, const source::ModelSource& original, ModelConfig config,
      corpus::Sequences sequences, OutputFolder& output)
      : settings_(settings),
        original_(original),
        config_(std::move(config)),
        sequences_(std::move(sequences)),
        output_(output) {}

  absl::Status Run(bool on_terminal) {
    ABSL_ASSIGN_OR_RETURN(checkpoint_, load::OpenCheckpoint(original_, config_));
    ABSL_ASSIGN_OR_RETURN(const auto model, blocks::Decoder::Plan(config_, *checkpoint_, {}, {}));
    if (load::HoldsCodes(*checkpoint_)) {
      // A checkpoint that TGI quantized has no settings in its config.
      const bool described = config_.quantization.method != Quantization::Method::kNone;
      return absl::InvalidArgumentError(
          absl::StrCat("the model is already quantized, as ",
                       described ? config_.quantization.Description() : "GPTQ",
                       "; give --model-id its 16-bit original"));
    }
    ABSL_RETURN_IF_ERROR(output_.Begin(Fingerprint()));
    ABSL_RETURN_IF_ERROR(QuantizeLayers(*model, on_terminal));
    ABSL_RETURN_IF_ERROR(WriteOtherTensors(model->weights()));
    ABSL_RETURN_IF_ERROR(WriteIndex());
    ABSL_RETURN_IF_ERROR(WriteConfiguration());
    return output_.Finish();
  }

 private:
  // File `layer_count` has the tensors outside the layers.
  std::string FileName(int index) const {
    return absl::StrFormat("model-%05d-of-%05d.safetensors", index + 1, config_.layer_count() + 1);
  }

  absl::StatusOr<std::unique_ptr<load::Checkpoint>> OpenWritten(int index) const {
    return load::OpenWeightFiles(output_.partial(), std::array{FileName(index)});
  }

  absl::StatusOr<std::unique_ptr<LoneLayer>> OriginalLayer(int index) const {
    return LoneLayer::Locate(checkpoint_, config_, index);
  }

  absl::StatusOr<std::unique_ptr<LoneLayer>> WrittenLayer(int index) const {
    ABSL_ASSIGN_OR_RETURN(auto file, OpenWritten(index));
    return LoneLayer::Locate(std::move(file), written_config_, index);
  }

  // Each layer is calibrated on what the quantized layers before it put out.
  absl::Status Pass(HiddenStates& states, HiddenStates::Run run) const {
    std::unique_ptr<LoneLayer> kv_source;
    if (const std::optional<int> index = config_.layers[run.layer.index()].attention.kv_source) {
      ABSL_ASSIGN_OR_RETURN(kv_source, WrittenLayer(*index));
    }
    run.kv_source = kv_source.get();
    return states.Pass(run);
  }

  std::string Fingerprint() const {
    absl::crc32c_t weights{config_.checksum};
    for (const auto& [name, record] : checkpoint_->records()) {
      weights = absl::ExtendCrc32c(weights, record.bytes.substr(0, kSampledBytes));
    }
    absl::crc32c_t text{0};
    for (const std::vector<TokenId>& ids : sequences_)
      text = absl::ExtendCrc32c(text, load::BytesOf(ids));
    return absl::StrFormat("model %08x\ncalibration %08x, in %d sequences of up to %d\n%s\n",
                           static_cast<uint32_t>(weights), static_cast<uint32_t>(text),
                           sequences_.size(), settings_.sequence_length,
                           GptqConfig(settings_.gptq).dump());
  }

  absl::Status QuantizeLayers(const blocks::Decoder& model, bool on_terminal) {
    const int layers = config_.layer_count();
    int finished = 0;
    while (finished < layers && output_.Has(FileName(finished))) ++finished;
    LOG_IF(INFO, finished > 0) << "Resuming: " << finished << " of " << layers
                               << " layers are done";
    if (finished == layers) return absl::OkStatus();

    const int threads = settings_.threads.value_or(AvailableCores());
    openblas_set_num_threads(threads);
    const int64_t tokens = corpus::TokenCount(sequences_);
    LOG(INFO) << "Quantizing " << layers - finished << " layers on " << tokens << " tokens, with "
              << threads << " threads";
    Progress progress(
        {.name = "Quantizing",
         .size = tokens * (kObserveCost * (layers - finished) + kAdvanceCost * (layers - 1)),
         .in_bytes = false,
         .on_terminal = on_terminal});
    int64_t done = 0;
    const auto counting = [&](int cost) {
      return [&, cost](int64_t count) { progress.Update(done += cost * count); };
    };

    absl::Status status;
    const Json gptq = GptqConfig(settings_.gptq);
    written_config_ = config_;
    ABSL_ASSIGN_OR_RETURN(written_config_.quantization,
                          ParseQuantization(JsonCursor::InFile(gptq, "", status)));
    HiddenStates states(model, *checkpoint_, sequences_, threads);
    for (int index = 0; index < layers; ++index) {
      if (index >= finished) {
        ABSL_RETURN_IF_ERROR(QuantizeLayer(index, states, counting(kObserveCost)));
      }
      if (index + 1 == layers) break;
      ABSL_ASSIGN_OR_RETURN(const auto layer, WrittenLayer(index));
      ABSL_RETURN_IF_ERROR(Pass(states, {.layer = *layer, .on_tokens = counting(kAdvanceCost)}));
    }
    return absl::OkStatus();
  }

  absl::Status QuantizeLayer(int index, HiddenStates& states,
                             const std::function<void(int tokens)>& on_tokens) {
    // Loading a layer forgets where its weights are stored, so one copy runs and one is rounded.
    ABSL_ASSIGN_OR_RETURN(const auto stored, OriginalLayer(index));
    load::ModelWeights& weights = stored->plan().weights;
    std::vector<Hessian> hessians;
    for (const load::LinearWeights& linear : weights.linears)
      hessians.emplace_back(linear.inputs());
    std::optional<ExpertCalibration> experts;
    if (const std::optional<ExpertsSpec>& spec = config_.layers[index].experts) {
      experts.emplace(*spec, config_, corpus::TokenCount(sequences_));
    }
    {
      ABSL_ASSIGN_OR_RETURN(const auto running, OriginalLayer(index));
      const auto observe = [&](int linear, const Tensor& in) {
        if (!weights.linears[linear].is_router) hessians[linear].Add(in);
      };
      blocks::ShardPlan& plan = running->plan();
      plan.linears.ObserveBanks(
          [&](const load::LinearWeights& bank, const Tensor& in, const Choices& choices) {
            if (experts && &bank == &plan.weights.banks.front()) experts->Add(in, choices);
          });
      ABSL_RETURN_IF_ERROR(
          Pass(states, {.layer = *running, .observer = observe, .on_tokens = on_tokens}));
    }

    TensorFile file;
    for (size_t i = 0; i < hessians.size(); ++i) {
      ABSL_RETURN_IF_ERROR(AddRounded(weights.linears[i], hessians[i], file));
    }
    if (experts) {
      ABSL_RETURN_IF_ERROR(
          experts->Round(weights.banks.front(), weights.banks.back(), settings_.gptq, file));
      weights.banks.clear();  // Their biases are written.
    }
    AddCopies(VectorNames(weights), file);
    return file.Write(output_.partial() / FileName(index));
  }

  absl::Status AddRounded(const load::LinearWeights& linear, const Hessian& hessian,
                          TensorFile& file) {
    const std::vector<load::MatrixPart>& parts = linear.matrices.front().members.front().parts;
    if (linear.is_router) {
      std::set<std::string> names;
      for (const load::MatrixPart& part : parts) names.insert(part.stored->floats.name);
      AddCopies(names, file);
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(
        const Compensation plan,
        PlanCompensation(parts.front().stored->module.name, hessian, settings_.gptq));
    for (std::set<std::string> seen; const load::MatrixPart& part : parts) {
      const load::Module& module = part.stored->module;
      if (!seen.insert(module.name).second) continue;
      file.AddRounded(
          load::UsualName(config_.names, module.name),
          RoundWithCompensation(part.stored->floats, module.outputs, plan, settings_.gptq),
          settings_.gptq);
    }
    return absl::OkStatus();
  }

  void AddCopies(const std::set<std::string>& names, TensorFile& file) const {
    for (const std::string& name : names) {
      file.AddCopy(load::UsualName(config_.names, name), checkpoint_->records().at(name));
    }
  }

  // Those outside the layers. Vision and audio tensors are kept for the engines that serve them.
  absl::Status WriteOtherTensors(load::ModelWeights& model) const {
    std::set<std::string> names = AllNames(model);
    for (int index = 0; index < config_.layer_count(); ++index) {
      ABSL_ASSIGN_OR_RETURN(const auto layer, OriginalLayer(index));
      for (const std::string& name : AllNames(layer->plan().weights)) names.erase(name);
    }
    for (const auto& [name, record] : checkpoint_->records()) {
      if (!IsOfOtherModality(name)) continue;
      names.insert(name);
      if (record.strides.empty()) continue;
      // Finding a tensor checks that its strides stay within its file.
      const std::string_view dtype = record.dtype;
      ABSL_RETURN_IF_ERROR(checkpoint_->Find(name, record.shape, {&dtype, 1}).status());
    }
    TensorFile file;
    AddCopies(names, file);
    return file.Write(output_.partial() / FileName(config_.layer_count()));
  }

  absl::Status WriteIndex() const {
    Json files = Json::object();
    size_t bytes = 0;
    for (int index = 0; index <= config_.layer_count(); ++index) {
      ABSL_ASSIGN_OR_RETURN(const auto file, OpenWritten(index));
      for (const auto& [name, record] : file->records()) {
        AppendMember(files, name, FileName(index));
        bytes += record.bytes.size();
      }
    }
    const Json index = {{"metadata", {{"total_size", bytes}}}, {"weight_map", files}};
    return output_.Write("model.safetensors.index.json", index.dump(2) + "\n");
  }

  // config.json comes last: without it, nothing takes the folder for a model.
  absl::Status WriteConfiguration() const {
    ABSL_ASSIGN_OR_RETURN(std::vector<std::string> names, source::SentenceFiles(original_));
    names.insert(names.end(), std::begin(kCompanionFiles), std::end(kCompanionFiles));
    for (const std::string& name : names) {
      const absl::StatusOr<load::MappedFile> file = load::MappedFile::Open(original_.path() / name);
      if (absl::IsNotFound(file.status())) continue;
      ABSL_RETURN_IF_ERROR(file.status());
      ABSL_RETURN_IF_ERROR(output_.Write(name, file->bytes));
    }
    // tokenizer_config.json can give the vocabulary a file name of its own.
    ABSL_ASSIGN_OR_RETURN(const source::Vocabulary vocabulary, original_.ReadVocabulary());
    if (const std::string name = fs::path(vocabulary.tokens.origin).filename();
        std::ranges::count(kCompanionFiles, name) == 0) {
      ABSL_RETURN_IF_ERROR(output_.Write(name, vocabulary.tokens.text));
    }
    ABSL_ASSIGN_OR_RETURN(source::SourceJson file, original_.Read(source::Settings::kModel));
    Json& config = file.json;
    // These describe the source's files, and not those that we have written.
    for (const char* key : {"auto_map", "transformers_weights", "compression_config"}) {
      config.erase(key);
    }
    if (config_.prediction_layers > 0) config["num_nextn_predict_layers"] = 0;  // None is copied.
    for (Json* settings :
         {&config, config.contains("text_config") ? &config["text_config"] : &config}) {
      if (settings->contains("mtp_num_hidden_layers")) (*settings)["mtp_num_hidden_layers"] = 0;
    }
    const Json& gptq = config["quantization_config"] = GptqConfig(settings_.gptq);
    ABSL_RETURN_IF_ERROR(output_.Write("quantize_config.json", gptq.dump(2) + "\n"));
    return output_.Write("config.json", config.dump(2) + "\n");
  }

  const QuantizeSettings& settings_;
  const source::ModelSource& original_;
  ModelConfig config_;
  ModelConfig written_config_;  // With the quantization of the files that are written.
  corpus::Sequences sequences_;
  OutputFolder& output_;
  std::shared_ptr<const load::Checkpoint> checkpoint_;
};

}  // namespace

absl::Status QuantizeModel(const QuantizeSettings& settings) {
  OutputFolder output(settings.output);
  ABSL_RETURN_IF_ERROR(output.CheckFree());
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::string> documents,
      corpus::ReadDocuments({"--calibration", source::ExpandHome(settings.calibration)},
                            settings.calibration_tokens));

  const source::HubSettings hub = source::HubSettingsFor(settings.model);
  const source::ModelRequest request{.model_id = settings.model.model_id,
                                     .revision = settings.model.revision,
                                     .check = CheckModel,
                                     .check_files = [](const source::ModelSource& files) {
                                       return text::Tokenizer::Load(files).status();
                                     }};
  ABSL_ASSIGN_OR_RETURN(const source::ResolvedModel model, source::ResolveModel(request, hub));
  ABSL_ASSIGN_OR_RETURN(ModelConfig config, source::ReadModelConfig(*model.source));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, text::Tokenizer::Load(*model.source));
  ABSL_ASSIGN_OR_RETURN(
      corpus::Sequences sequences,
      corpus::CutIntoSequences(documents, *tokenizer, settings.calibration_tokens,
                               std::min(settings.sequence_length, config.context_length)));
  ABSL_RETURN_IF_ERROR(CheckCalibration(sequences, config));

  ABSL_RETURN_IF_ERROR(Job(settings, *model.source, std::move(config), std::move(sequences), output)
                           .Run(hub.progress_bar));
  absl::PrintF("%s\n", output.path().string());
  return absl::OkStatus();
}

}  // namespace nybble::quantize
