#include "tools/ps_train/parameter_store.h"

#include "common/status.h"

namespace emberps::train {
namespace {

constexpr const char* kRowsName = "ps_train.rows";

std::string LayerName(size_t layer) { return absl::StrCat("ps_train.layer", layer); }

}  // namespace

absl::StatusOr<ParameterStore> ParameterStore::Open(Worker& worker, const Settings& settings) {
  const Adagrad adagrad = {.lr = settings.lr, .initial_accumulator_value = kInitialAccumulator};
  EMBER_ASSIGN_OR_RETURN(SparseTable rows, worker.OpenSparse({.name = kRowsName,
                                                              .dim = settings.shape.row_size(),
                                                              .optimizer = adagrad,
                                                              .initializer = Uniform{.scale = kInitialScale},
                                                              .if_exists = IfExists::kReset,
                                                              .value_type = settings.value_type}));
  ParameterStore store(std::move(rows), settings);
  const Model model(settings.shape);
  const Layers initial = model.InitialLayers();
  for (size_t layer = 0; layer < initial.size(); ++layer) {
    const DenseSpec spec = {
        .name = LayerName(layer), .shape = model.LayerShape(layer), .optimizer = Adam{}, .if_exists = IfExists::kReset};
    EMBER_ASSIGN_OR_RETURN(DenseTable table, worker.OpenDense(spec, initial[layer]));
    store.layers_.push_back(std::move(table));
  }
  return store;
}

absl::StatusOr<ParameterStore> ParameterStore::Find(Worker& worker, const Settings& settings) {
  EMBER_ASSIGN_OR_RETURN(SparseTable rows, worker.OpenSparse(kRowsName));
  bool fits = rows.dim() == settings.shape.row_size();
  ParameterStore store(std::move(rows), settings);
  const Model model(settings.shape);
  const size_t layers = model.InitialLayers().size();
  for (size_t layer = 0; layer < layers; ++layer) {
    EMBER_ASSIGN_OR_RETURN(DenseTable table, worker.OpenDense(LayerName(layer)));
    fits = fits && table.shape() == model.LayerShape(layer);
    store.layers_.push_back(std::move(table));
  }
  if (!fits)
    return absl::FailedPreconditionError("the tables on the servers are not those of the model that they describe");
  return store;
}

absl::Status ParameterStore::Pull(Trainer& trainer, const Batch& batch, Parameters& parameters) const {
  parameters.rows.resize(batch.ids().size() * rows_.dim());
  EMBER_RETURN_IF_ERROR(trainer.Pull(rows_, batch.ids(), parameters.rows));
  ScaleRows(1, factor_scale_, parameters.rows);
  SizeLayers(parameters.layers);
  for (size_t i = 0; i < layers_.size(); ++i) EMBER_RETURN_IF_ERROR(trainer.Pull(layers_[i], parameters.layers[i]));
  return absl::OkStatus();
}

absl::Status ParameterStore::Push(Trainer& trainer, const Batch& batch, float weight, Parameters& gradients) const {
  ScaleRows(weight, weight * factor_gradient_scale_, gradients.rows);
  EMBER_RETURN_IF_ERROR(trainer.Push(rows_, batch.ids(), gradients.rows));
  // Adam's steps do not depend on the gradients' scale.
  for (size_t i = 0; i < layers_.size(); ++i) EMBER_RETURN_IF_ERROR(trainer.Push(layers_[i], gradients.layers[i]));
  return absl::OkStatus();
}

absl::Status ParameterStore::LookupRows(const Batch& batch, Parameters& parameters) const {
  parameters.rows.resize(batch.ids().size() * rows_.dim());
  EMBER_RETURN_IF_ERROR(rows_.Lookup(batch.ids(), parameters.rows));
  ScaleRows(1, factor_scale_, parameters.rows);
  return absl::OkStatus();
}

absl::Status ParameterStore::LookupLayers(Parameters& parameters) const {
  SizeLayers(parameters.layers);
  for (size_t i = 0; i < layers_.size(); ++i) EMBER_RETURN_IF_ERROR(layers_[i].Lookup(parameters.layers[i]));
  return absl::OkStatus();
}

void ParameterStore::ScaleRows(float weight_scale, float factor_scale, std::vector<float>& rows) const {
  const size_t row_size = rows_.dim();
  for (size_t start = 0; start < rows.size(); start += row_size) {
    rows[start] *= weight_scale;
    for (size_t k = 1; k < row_size; ++k) rows[start + k] *= factor_scale;
  }
}

void ParameterStore::SizeLayers(Layers& layers) const {
  layers.resize(layers_.size());
  for (size_t i = 0; i < layers_.size(); ++i) layers[i].resize(layers_[i].size());
}

}  // namespace emberps::train
