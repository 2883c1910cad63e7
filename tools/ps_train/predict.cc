#include "tools/ps_train/predict.h"

#include <memory>

#include "absl/time/clock.h"
#include "common/output_file.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/file_dataset.h"
#include "tools/ps_train/unseen.h"

namespace emberps::train {
namespace {

// `file` may be null.
absl::StatusOr<Score> Predict(const ParameterStore& store, const Description& description, const Dataset& samples,
                              OutputFile* file) {
  constexpr size_t kBatchSize = 256;
  const Objective& objective = description.objective;
  EMBER_ASSIGN_OR_RETURN(const auto reader, samples.Read(Share{}, /*seed=*/std::nullopt));
  Model model(description.settings.shape);
  Metrics metrics(objective.loss);
  Batch batch;
  Parameters parameters;
  EMBER_RETURN_IF_ERROR(store.LookupLayers(parameters));
  while (true) {
    EMBER_RETURN_IF_ERROR(batch.Fill(*reader, description.encoder, kBatchSize));
    if (batch.size() == 0) return metrics.Compute();
    EMBER_RETURN_IF_ERROR(store.LookupRows(batch, parameters));
    const std::span<const float> outputs = model.Forward(batch, parameters);
    std::string lines;
    for (size_t i = 0; i < batch.size(); ++i) {
      const double prediction = objective.Predict(outputs[i]);
      if (!std::isfinite(prediction))
        return absl::OutOfRangeError("a prediction is not finite, so the model has diverged");
      metrics.Add(prediction, batch.label(i), batch.weight(i));
      const double value = objective.loss == Loss::kLogistic ? Sigmoid(prediction) : prediction;
      absl::StrAppend(&lines, ExactText(static_cast<float>(value)), "\n");
    }
    if (file != nullptr) EMBER_RETURN_IF_ERROR(file->Append(lines));
  }
}

absl::StatusOr<Prediction> PredictOnce(Worker& worker, std::span<const std::string> test, OutputFile* file) {
  const absl::Time start = absl::Now();
  EMBER_ASSIGN_OR_RETURN(const Description description, LoadDescription(worker));
  if (!description.schema) {
    return absl::FailedPreconditionError("the model on the servers was trained on generated data, and fits no file");
  }
  EMBER_ASSIGN_OR_RETURN(const Input input, InputUnder(*description.schema, test, /*needs_labels=*/false));
  EMBER_ASSIGN_OR_RETURN(const ParameterStore store, ParameterStore::Find(worker, description.settings));
  EMBER_ASSIGN_OR_RETURN(const Score score, Predict(store, description, FileDataset(input), file));
  EMBER_ASSIGN_OR_RETURN(auto warnings, WarnOfUnseenValues(input, *description.schema, store.rows()));
  return Prediction{.model = description.settings.model,
                    .loss = description.objective.loss,
                    .score = input.labeled ? score : Score{.samples = score.samples},
                    .seconds = absl::ToDoubleSeconds(absl::Now() - start),
                    .warnings = std::move(warnings)};
}

}  // namespace

absl::StatusOr<uint64_t> WritePredictions(const ParameterStore& store, const Description& model, const Dataset& samples,
                                          const std::string& out) {
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Create(out));
  EMBER_ASSIGN_OR_RETURN(const Score score, Predict(store, model, samples, file.get()));
  EMBER_RETURN_IF_ERROR(file->Commit());
  return score.samples;
}

absl::StatusOr<Prediction> PredictFile(Worker& worker, std::span<const std::string> test, const std::string& out) {
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::unique_ptr<OutputFile> file;
    if (!out.empty()) {
      EMBER_ASSIGN_OR_RETURN(file, OutputFile::Create(out));
    }
    const uint64_t version = worker.model_version();
    absl::StatusOr<Prediction> prediction = PredictOnce(worker, test, file.get());
    if (worker.model_version() != version) continue;
    if (prediction.ok() && file != nullptr) EMBER_RETURN_IF_ERROR(file->Commit());
    return prediction;
  }
  return absl::AbortedError(absl::StrCat("the servers switched checkpoints during each of ", kAttempts, " attempts"));
}

}  // namespace emberps::train
