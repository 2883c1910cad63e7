#include "tools/ps_train/model/model.h"

#include <random>

#include "tests/support/status_matchers.h"
#include "tests/tools/ps_train/samples.h"
#include "tools/ps_train/model/penalty.h"

namespace emberps::train {
namespace {

// With a list in one field, a missing field, a repeated id and an empty sample.
SampleList Samples() {
  return SampleList({{1, {{1, 1, 0}, {2, 0.5, 1}, {3, -2, 2}}},
                     {0, {{1, 1, 0}, {4, 1.5, 0}, {3, 1, 2}}},
                     {1, {{2, 1, 1}, {2, 1, 1}}},
                     {0, {}}});
}

Parameters RandomParameters(const ModelShape& shape, const Batch& batch) {
  Parameters parameters = {std::vector<float>(batch.ids().size() * shape.row_size()), Model(shape).InitialLayers()};
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-0.7, 0.7);
  for (float& value : parameters.rows) value = uniform(random);
  for (std::vector<float>& layer : parameters.layers) {
    for (float& value : layer) value = uniform(random);
  }
  return parameters;
}

TEST(ModelTest, FactorizationMachineMatchesItsDefinition) {
  const ModelShape shape = {.dim = 5, .fields = 3};
  const Batch batch = Samples().AsBatch();
  const Parameters parameters = RandomParameters(shape, batch);
  Model model(shape);
  const std::span<const float> outputs = model.Forward(batch, parameters);
  const auto term = [&](const Batch::Entry& entry, size_t k) {
    return entry.value * parameters.rows[entry.row * 6 + k];
  };
  for (size_t sample = 0; sample < batch.size(); ++sample) {
    const std::span<const Batch::Entry> entries = batch.entries(sample);
    double expected = parameters.rows[0];
    for (size_t i = 0; i < entries.size(); ++i) {
      expected += term(entries[i], 0);
      for (size_t j = 0; j < i; ++j) {
        for (size_t k = 1; k <= 5; ++k) expected += term(entries[i], k) * term(entries[j], k);
      }
    }
    EXPECT_NEAR(outputs[sample], expected, 1e-5);
  }
}

void CheckGradients(const ModelShape& shape, const Objective& objective) {
  const Batch batch = Samples().AsBatch();
  Parameters parameters = RandomParameters(shape, batch);
  Model model(shape);
  std::vector<float> output_gradients;
  for (const float output : model.Forward(batch, parameters)) {
    output_gradients.push_back(objective.Gradient(output, batch.label(output_gradients.size())));
  }
  Parameters gradients;
  model.Backward(batch, parameters, output_gradients, gradients);

  const auto loss_with = [&](float& parameter, float step) {
    const float kept = std::exchange(parameter, parameter + step);
    const std::span<const float> outputs = model.Forward(batch, parameters);
    parameter = kept;
    double loss = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      const double prediction = objective.Predict(outputs[i]);
      const double error = (prediction - batch.label(i)) / objective.scale;
      loss += objective.loss == Loss::kLogistic ? LogLoss(prediction, batch.label(i)) : error * error / 2;
    }
    return loss;
  };
  const auto check = [&](std::vector<float>& values, const std::vector<float>& computed) {
    constexpr float kStep = 1e-3;
    ASSERT_EQ(computed.size(), values.size());
    EXPECT_THAT(computed, testing::Contains(testing::Ne(0)));
    for (size_t i = 0; i < values.size(); ++i) {
      EXPECT_NEAR(computed[i], (loss_with(values[i], kStep) - loss_with(values[i], -kStep)) / (2 * kStep), 2e-3) << i;
    }
  };
  check(parameters.rows, gradients.rows);
  for (size_t i = 0; i < parameters.layers.size(); ++i) check(parameters.layers[i], gradients.layers[i]);
}

TEST(ModelTest, GradientsMatchFiniteDifferences) {
  for (const ModelShape& shape : {ModelShape{0, 3}, ModelShape{5, 3}, ModelShape{3, 3, {7, 6}}}) {
    SCOPED_TRACE(shape.dim);
    CheckGradients(shape, {.loss = Loss::kLogistic, .offset = -1});
    CheckGradients(shape, {.loss = Loss::kSquared, .offset = 0.5, .scale = 2});
  }
}

TEST(ModelTest, ALinearTermUsesOnlyItsWeightAndASampleCountsByItsOwn) {
  const std::vector<Feature> amounts = {{7, 1, 0, true}, {7, 3, 0, true}};
  Batch batch;
  batch.Clear();
  batch.Add({0, {{7, 4, 0, true}, {9}}, 3}, Encoder(amounts, 2).With({.bins = 0}));
  Model model({.dim = 1});
  const Parameters parameters = {.rows = {0, 0, 5, 100, 1, 100}};
  const std::span<const float> outputs = model.Forward(batch, parameters);
  EXPECT_THAT(std::vector(outputs.begin(), outputs.end()), testing::ElementsAre(2 * 5 + 1));
  std::vector<float> output_gradients;
  LossGradients({.loss = Loss::kSquared}, batch, outputs, output_gradients);
  Parameters gradients;
  model.Backward(batch, parameters, output_gradients, gradients);
  EXPECT_THAT(gradients.rows, testing::ElementsAre(33, 0, 66, 0, 33, 0));
}

TEST(ModelTest, DeepFmStartsAsAFactorizationMachine) {
  const Batch batch = Samples().AsBatch();
  Model deep({3, 3, {4}});
  Model plain({3, 3});
  Parameters parameters = RandomParameters({3, 3}, batch);
  const std::span<const float> expected = plain.Forward(batch, parameters);
  parameters.layers = deep.InitialLayers();
  EXPECT_TRUE(std::ranges::equal(deep.Forward(batch, parameters), expected));
  EXPECT_THAT(deep.LayerShape(0), testing::ElementsAre(4, 10));
}

TEST(PenaltyTest, AnEpochPenalizesEachWeightOnceAndFactorsByTheRootOfTheirCount) {
  const SampleList data({{0, {{1}, {2}}}, {1, {{2}}}, {0, {{2}}}, {1, {{2}}}});
  ASSERT_OK_AND_ASSIGN(const DataSummary summary, Summarize(data, Loss::kLogistic));
  ASSERT_OK_AND_ASSIGN(const IdCounts counts, IdCounts::Count(data, summary));
  const Parameters parameters = {.rows = std::vector<float>(6, 1), .layers = {{2}}};
  Parameters gradients = {.rows = std::vector<float>(6, 0), .layers = {{0}}};
  Penalty{.weights = 3, .factors = 5, .layers = 0.5}.Apply(data.AsBatch(), counts, {{0.5}}, parameters, gradients);
  EXPECT_THAT(gradients.rows, testing::Pointwise(testing::FloatNear(0.01), {0, 0, 3, 5, 3, 10}));
  EXPECT_NEAR(gradients.layers[0][0], 3, 0.01);

  gradients.rows.assign(6, 17);
  Penalty{.weights = 3, .rare_count = 4}.Apply(data.AsBatch(), counts, {{0.5}}, parameters, gradients);
  EXPECT_FLOAT_EQ(gradients.rows[3], 1);
  EXPECT_FLOAT_EQ(gradients.rows[5], 8.5);
}

}  // namespace
}  // namespace emberps::train
