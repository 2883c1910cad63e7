#include "worker/tables/spec_conversion.h"

#include "common/table_spec.h"

namespace emberps {
namespace {

void Set(const SGD& from, v1::TableSpec& spec) {
  v1::Sgd& to = *spec.mutable_sgd();
  to.set_lr(from.lr);
  to.set_momentum(from.momentum);
  to.set_weight_decay(from.weight_decay);
}

template <class AnyAdagrad>
void SetAdagrad(const AnyAdagrad& from, v1::Adagrad& to) {
  to.set_lr(from.lr);
  to.set_initial_accumulator_value(from.initial_accumulator_value);
  to.set_eps(from.eps);
  to.set_weight_decay(from.weight_decay);
}

void Set(const Adagrad& from, v1::TableSpec& spec) { SetAdagrad(from, *spec.mutable_adagrad()); }
void Set(const RowwiseAdagrad& from, v1::TableSpec& spec) { SetAdagrad(from, *spec.mutable_rowwise_adagrad()); }

void SetAdam(const auto& from, auto& to) {
  to.set_lr(from.lr);
  to.set_beta1(from.betas[0]);
  to.set_beta2(from.betas[1]);
  to.set_eps(from.eps);
  to.set_weight_decay(from.weight_decay);
}

void Set(const Adam& from, v1::TableSpec& spec) {
  if (from.decoupled_weight_decay) {
    SetAdam(from, *spec.mutable_adamw());
  } else {
    SetAdam(from, *spec.mutable_adam());
  }
}

void Set(const Ftrl& from, v1::TableSpec& spec) {
  v1::Ftrl& to = *spec.mutable_ftrl();
  to.set_lr(from.lr);
  to.set_beta(from.beta);
  to.set_l1(from.l1);
  to.set_l2(from.l2);
}

void Set(const Zeros& /*from*/, v1::TableSpec& spec) { spec.mutable_zeros(); }

void Set(const Uniform& from, v1::TableSpec& spec) {
  spec.mutable_uniform()->set_scale(from.scale);
  spec.mutable_uniform()->set_seed(from.seed);
}

void Set(const Normal& from, v1::TableSpec& spec) {
  spec.mutable_normal()->set_stddev(from.stddev);
  spec.mutable_normal()->set_seed(from.seed);
}

void Set(const AdmitAll& /*from*/, v1::TableSpec& /*spec*/) {}
void Set(const AdmitByCount& from, v1::TableSpec& spec) { spec.set_admit_count(from.count); }
void Set(const AdmitByProbability& from, v1::TableSpec& spec) { spec.set_admit_probability(from.probability); }
void Set(const AdmitByScore& from, v1::TableSpec& spec) { spec.set_admit_score(from.score); }

template <class AnyAdagrad>
AnyAdagrad AdagradOf(const v1::Adagrad& from) {
  return {from.lr(), from.initial_accumulator_value(), from.eps(), from.weight_decay()};
}

Adam AdamOf(const auto& from, bool decoupled) {
  return {from.lr(), {from.beta1(), from.beta2()}, from.eps(), from.weight_decay(), decoupled};
}

Optimizer OptimizerOf(const v1::TableSpec& spec) {
  if (spec.has_adagrad()) return AdagradOf<Adagrad>(spec.adagrad());
  if (spec.has_rowwise_adagrad()) return AdagradOf<RowwiseAdagrad>(spec.rowwise_adagrad());
  if (spec.has_adam()) return AdamOf(spec.adam(), /*decoupled=*/false);
  if (spec.has_adamw()) return AdamOf(spec.adamw(), /*decoupled=*/true);
  if (const v1::Ftrl& ftrl = spec.ftrl(); spec.has_ftrl()) return Ftrl{ftrl.lr(), ftrl.beta(), ftrl.l1(), ftrl.l2()};
  return SGD{spec.sgd().lr(), spec.sgd().momentum(), spec.sgd().weight_decay()};
}

Initializer InitializerOf(const v1::TableSpec& spec) {
  if (spec.has_uniform()) return Uniform{spec.uniform().scale(), spec.uniform().seed()};
  if (spec.has_normal()) return Normal{spec.normal().stddev(), spec.normal().seed()};
  return Zeros{};
}

Admission AdmissionOf(const v1::TableSpec& spec) {
  if (spec.has_admit_count()) return AdmitByCount{spec.admit_count()};
  if (spec.has_admit_probability()) return AdmitByProbability{spec.admit_probability()};
  if (spec.has_admit_score()) return AdmitByScore{spec.admit_score()};
  return AdmitAll{};
}

template <class... Choices>
void Set(const std::variant<Choices...>& chosen, v1::TableSpec& spec) {
  std::visit([&](const auto& from) { Set(from, spec); }, chosen);
}

}  // namespace

v1::TableSpec ToProto(const SparseSpec& spec) {
  v1::TableSpec converted;
  converted.set_name(spec.name);
  converted.set_dim(spec.dim);
  Set(spec.optimizer, converted);
  Set(spec.initializer, converted);
  Set(spec.admission, converted);
  // What is left at its default stays out of the message.
  if (spec.value_type != ValueType::kFloat32) converted.set_value_type(ToProto(spec.value_type));
  if (spec.average_occurrences) converted.set_average_occurrences(true);
  if (spec.min_weight != converted.min_weight()) converted.set_min_weight(spec.min_weight);
  if (spec.max_weight != converted.max_weight()) converted.set_max_weight(spec.max_weight);
  if (spec.keep_counts) converted.set_keep_counts(true);
  if (spec.expire_after.count() != 0) converted.set_expire_after_s(spec.expire_after.count());
  return converted;
}

SparseSpec FromProto(const v1::TableSpec& spec) {
  return {.name = spec.name(),
          .dim = spec.dim(),
          .optimizer = OptimizerOf(spec),
          .initializer = InitializerOf(spec),
          .value_type = FromProto(spec.value_type()),
          .average_occurrences = spec.average_occurrences(),
          .min_weight = spec.min_weight(),
          .max_weight = spec.max_weight(),
          .keep_counts = KeepsCounts(spec),
          .admission = AdmissionOf(spec),
          .expire_after = std::chrono::seconds(spec.expire_after_s())};
}

DenseSpec DenseFromProto(const v1::TableSpec& spec) {
  return {.name = spec.name(), .shape = {spec.shape().begin(), spec.shape().end()}, .optimizer = OptimizerOf(spec)};
}

// The two enumerations are in the same order.
v1::ValueType ToProto(ValueType type) { return static_cast<v1::ValueType>(type); }
ValueType FromProto(v1::ValueType type) { return static_cast<ValueType>(type); }

v1::TableSpec ToProto(const DenseSpec& spec) {
  v1::TableSpec converted;
  converted.set_name(spec.name);
  converted.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
  if (spec.shape.empty()) converted.add_shape(1);  // A scalar.
  Set(spec.optimizer, converted);
  return converted;
}

v1::CreateTable::IfExists ToProto(IfExists if_exists) {
  if (if_exists == IfExists::kReset) return v1::CreateTable::RESET;
  return if_exists == IfExists::kError ? v1::CreateTable::ERROR : v1::CreateTable::RESUME;
}

}  // namespace emberps
