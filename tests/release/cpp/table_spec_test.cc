// The release's table_spec.h. Structs are filled in by position where a user may do so, which pins their fields' order.
#include <chrono>
#include <cmath>
#include <numeric>

#include "api_fixture.h"

namespace emberps {
namespace {

// The weight after two steps with a gradient of 2, from a weight of 1.
float AfterTwoSteps(const Optimizer& optimizer) {
  Worker worker = ConnectAlone();
  const SparseTable table =
      Must(worker.OpenSparse({.name = TestName(), .dim = 1, .optimizer = optimizer, .if_exists = IfExists::kError}));
  Must(table.Assign(IdList{1}, Floats{1}));
  for (int step = 0; step < 2; ++step) PushAndStep(worker, table, {1}, {2});
  EXPECT_EQ(table.spec().optimizer.index(), optimizer.index());
  const float weight = RowsOf(table, {1})[0];
  Must(worker.Drop(TestName()));
  return weight;
}

TEST(Optimizer, Sgd) {
  const SGD sgd{0.1, 0.5, 0.25};
  const double first = 2 + sgd.weight_decay;
  const double weight = 1 - sgd.lr * first;
  EXPECT_NEAR(AfterTwoSteps(sgd), weight - sgd.lr * (sgd.momentum * first + 2 + sgd.weight_decay * weight), 1e-6);
  EXPECT_NEAR(AfterTwoSteps(SGD{}), 0.996, 1e-6);
}

template <class Rule>
void ExpectAdagrad() {
  const Rule rule{0.1, 3, 0.5, 0.25};
  double weight = 1;
  double sum = rule.initial_accumulator_value;
  for (int step = 0; step < 2; ++step) {
    const double gradient = 2 + rule.weight_decay * weight;
    sum += gradient * gradient;
    weight -= rule.lr * gradient / (std::sqrt(sum) + rule.eps);
  }
  EXPECT_NEAR(AfterTwoSteps(rule), weight, 1e-6);
  EXPECT_NEAR(AfterTwoSteps(Rule{}), 1 - 0.01 * (1 + std::sqrt(0.5)), 1e-6);
}

TEST(Optimizer, Adagrad) { ExpectAdagrad<Adagrad>(); }

// In a row of one weight, the two rules are the same.
TEST(Optimizer, RowwiseAdagrad) { ExpectAdagrad<RowwiseAdagrad>(); }

TEST(Optimizer, Adam) {
  const Adam adam{0.1, {0.5, 0.75}, 0.125, 0.25};
  double weight = 1;
  double mean = 0;
  double square = 0;
  for (int step = 1; step <= 2; ++step) {
    const double gradient = 2 + adam.weight_decay * weight;
    mean += (1 - adam.betas[0]) * (gradient - mean);
    square += (1 - adam.betas[1]) * (gradient * gradient - square);
    weight -= adam.lr * mean / (1 - std::pow(adam.betas[0], step)) /
              (std::sqrt(square / (1 - std::pow(adam.betas[1], step))) + adam.eps);
  }
  EXPECT_NEAR(AfterTwoSteps(adam), weight, 1e-6);
  EXPECT_NEAR(AfterTwoSteps(Adam{}), 0.998, 1e-6);
}

TEST(Optimizer, Ftrl) {
  Worker worker = ConnectAlone();
  SparseSpec spec = PlainSpec(1);
  const Ftrl ftrl{0.1, 2, 0.5, 0.25};
  spec.optimizer = ftrl;
  const SparseTable table = Must(worker.OpenSparse(spec));
  PushAndStep(worker, table, {1}, {3});
  EXPECT_NEAR(RowsOf(table, {1})[0], -(3 - ftrl.l1) / ((ftrl.beta + 3) / ftrl.lr + ftrl.l2), 1e-6);
}

TEST(Initializer, DrawsFromItsDistributionByItsSeed) {
  Worker worker = ConnectAlone();
  const auto row = [&](const Initializer& initializer) {
    const SparseTable table = Must(worker.OpenSparse({.name = TestName(), .dim = 4096, .initializer = initializer}));
    Floats values = RowsOf(table, {1}, {.timeout = std::chrono::seconds(60), .initial_values = true});
    Must(worker.Drop(TestName()));
    return values;
  };
  const auto deviation = [](const Floats& values) {
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size());
  };
  EXPECT_EQ(deviation(row(Zeros{})), 0);
  EXPECT_NEAR(deviation(row(Uniform{.scale = 3})), std::sqrt(3), 0.1);
  EXPECT_NEAR(deviation(row(Normal{.stddev = 3})), 3, 0.2);
  EXPECT_EQ(row(Uniform{}), row(Uniform{0.01, 0}));
  EXPECT_EQ(row(Normal{}), row(Normal{0.01, 0}));
  EXPECT_NE(row(Uniform{}), row(Uniform{.seed = 1}));
  EXPECT_NE(row(Normal{}), row(Normal{.seed = 1}));
}

TEST(SparseSpec, IsStoredWhole) {
  const SparseSpec given{
      TestName(), 3,    Adam{.lr = 0.5}, Normal{.seed = 9},    IfExists::kResume, ValueType::kBFloat16, true, -2,
      4,          true, AdmitByCount{5}, std::chrono::hours(1)};
  Worker worker = ConnectAlone();
  Must(worker.OpenSparse(given));
  const SparseSpec stored = Must(Must(Worker::Connect({.read_only = true})).OpenSparse(TestName())).spec();
  EXPECT_EQ(stored.name, TestName());
  EXPECT_EQ(stored.dim, 3);
  EXPECT_EQ(std::get<Adam>(stored.optimizer).lr, 0.5);
  EXPECT_EQ(std::get<Normal>(stored.initializer).seed, 9);
  EXPECT_EQ(stored.value_type, ValueType::kBFloat16);
  EXPECT_TRUE(stored.average_occurrences);
  EXPECT_EQ(stored.min_weight, -2);
  EXPECT_EQ(stored.max_weight, 4);
  EXPECT_TRUE(stored.keep_counts);
  EXPECT_EQ(std::get<AdmitByCount>(stored.admission).count, 5);
  EXPECT_EQ(stored.expire_after, std::chrono::hours(1));
}

TEST(SparseSpec, AveragesClampsAndRounds) {
  Worker worker = ConnectAlone();
  SparseSpec spec = PlainSpec(3);
  spec.average_occurrences = true;
  spec.min_weight = -5;
  spec.max_weight = 4000;
  spec.value_type = ValueType::kFloat16;
  const SparseTable table = Must(worker.OpenSparse(spec));
  PushAndStep(worker, table, {1}, {100, -10000, -4098}, {.occurrences = Floats{2}});
  EXPECT_THAT(RowsOf(table, {1}), ElementsAre(-5, 4000, testing::AnyOf(2048, 2050)));
}

TEST(IfExists, DecidesOnTheTableOfAnEarlierJob) {
  SparseSpec spec = PlainSpec(1);
  const auto size_in_job = [&](const std::string& job, IfExists if_exists) -> absl::StatusOr<uint64_t> {
    spec.if_exists = if_exists;
    Worker worker = Must(Worker::Connect({.job_id = job}));
    const absl::StatusOr<SparseTable> table = worker.OpenSparse(spec);
    return table.ok() ? table->Size() : table.status();
  };
  Must(Must(ConnectAlone().OpenSparse(spec)).Assign(IdList{1}, Floats{5}));
  EXPECT_EQ(Must(size_in_job("resumes", IfExists::kResume)), 1);
  EXPECT_EQ(size_in_job("refuses", IfExists::kError).status().code(), StatusCode::kAlreadyExists);
  EXPECT_EQ(Must(size_in_job("resets", IfExists::kReset)), 0);
}

TEST(Admission, DecidesWhichIdsGetWeights) {
  Worker worker = ConnectAlone();
  const auto admitted = [&](const Admission& admission) {
    SparseSpec spec = PlainSpec(1);
    spec.admission = admission;
    const SparseTable table = Must(worker.OpenSparse(spec));
    PushAndStep(worker, table, {1, 2, 3}, {1, 1, 1},
                {.occurrences = Floats{1, 2, 1}, .shows = Floats{1, 2, 4}, .clicks = Floats{0, 0, 3}});
    Floats rows = RowsOf(table, {1, 2, 3});
    Must(worker.Drop(spec.name));
    return rows;
  };
  EXPECT_THAT(admitted(AdmitAll{}), ElementsAre(-1, -1, -1));
  EXPECT_THAT(admitted(AdmitByCount{.count = 2}), ElementsAre(0, -1, 0));
  EXPECT_THAT(admitted(AdmitByScore{.score = 3}), ElementsAre(0, 0, -1));
  EXPECT_THAT(admitted(AdmitByProbability{.probability = 1}), ElementsAre(-1, -1, -1));
  EXPECT_THAT(admitted(AdmitByProbability{.probability = 1e-12}), ElementsAre(0, 0, 0));
}

TEST(DenseSpec, EachGroupTakesTheValuesOfItsRoot) {
  RunJob(4, [](Worker& worker) {
    const auto open = [&](const std::string& name, Sharing sharing, int group_size) {
      const DenseSpec spec{name, {1}, SGD{}, IfExists::kError, 1, sharing, group_size};
      return Must(worker.OpenDense(spec, Floats{static_cast<float>(worker.rank())}));
    };
    const DenseTable all = open("all", Sharing::kAll, 0);
    const DenseTable consecutive = open("consecutive", Sharing::kConsecutive, 2);
    const DenseTable orthogonal = open("orthogonal", Sharing::kOrthogonal, 2);
    Must(worker.Barrier());
    EXPECT_THAT(ValuesOf(all), ElementsAre(1));
    EXPECT_THAT(Must(consecutive.LookupGroups()), ElementsAre(Floats{1}, Floats{3}));
    EXPECT_THAT(Must(orthogonal.LookupWorkers()), ElementsAre(Floats{2}, Floats{3}, Floats{2}, Floats{3}));
  });
}

}  // namespace
}  // namespace emberps
