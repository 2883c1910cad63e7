#include "worker/transfer/paddle_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "emberps/transfer.h"

namespace emberps {
namespace {

// Ember's name and Paddle's for each rule, in the order of Kind.
constexpr std::array<std::pair<absl::string_view, absl::string_view>, 5> kRuleNames = {{
    {"naive", "SparseNaiveSGDRule"},
    {"adagrad", "SparseAdaGradSGDRule"},
    {"std_adagrad", "StdAdaGradSGDRule"},
    {"adam", "SparseAdamSGDRule"},
    {"shared_adam", "SparseSharedAdamSGDRule"},
}};

// Paddle keeps the power for the next step. One that has underflowed needs no correction, like any large count.
float StepsTaken(float beta_power, double beta) {
  constexpr double kMostInOneDigit = 0x1p24 - 1;
  if (beta_power == 0 || beta == 0) return kMostInOneDigit;
  return static_cast<float>(std::clamp(std::round(std::log(beta_power) / std::log(beta)) - 1, 0.0, kMostInOneDigit));
}

}  // namespace

absl::StatusOr<PaddleRule> PaddleRule::Make(absl::string_view name, std::optional<double> lr, double initial_g2sum) {
  const auto* found = std::ranges::find_if(kRuleNames, [&](const auto& names) {
    return absl::EqualsIgnoreCase(name, names.first) || absl::EqualsIgnoreCase(name, names.second);
  });
  if (found == kRuleNames.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the rule must be naive, adagrad, std_adagrad, adam or shared_adam, but is ", Quoted(name)));
  }
  if (lr) EMBER_RETURN_IF_ERROR(ValidateLearningRate(*lr));
  if (!(initial_g2sum > 0 && initial_g2sum <= 1e30)) {
    return absl::InvalidArgumentError(
        absl::StrCat("initial_g2sum must be above 0 and at most 1e30, but is ", initial_g2sum));
  }
  const auto kind = static_cast<Kind>(found - kRuleNames.begin());
  return PaddleRule(kind, lr.value_or(kind == Kind::kAdam || kind == Kind::kSharedAdam ? 0.001 : 0.05), initial_g2sum);
}

std::vector<PaddleRule> PaddleRule::All() {
  std::vector<PaddleRule> rules;
  for (const auto& names : kRuleNames) rules.push_back(*Make(names.first, std::nullopt, PaddleOptions().initial_g2sum));
  return rules;
}

absl::string_view PaddleRule::name() const { return kRuleNames[static_cast<size_t>(kind_)].first; }

size_t PaddleRule::StateFloats(size_t dim) const {
  return std::array<size_t, kRuleNames.size()>{0, 1, dim, 2 * dim + 2, 4}[static_cast<size_t>(kind_)];
}

absl::Status PaddleRule::CheckState(std::span<const float> state) const {
  const bool adam = kind_ == Kind::kAdam || kind_ == Kind::kSharedAdam;
  // Adam's first moments may be anything. Its second moments and its two powers follow.
  for (size_t i = adam ? state.size() / 2 - 1 : 0; i < state.size(); ++i) {
    const bool is_power = adam && i + 2 >= state.size();
    if (state[i] >= 0 && state[i] <= (is_power ? 1 : 1e38F)) continue;
    return absl::InvalidArgumentError(absl::StrCat(state[i], " cannot be ",
                                                   is_power ? "a power of beta" : "a sum of squared gradients",
                                                   "; is the rule really ", name(), "?"));
  }
  return absl::OkStatus();
}

SparseSpec PaddleRule::Definition(size_t dim) const {
  // lr * sqrt(G0 / (G0 + G)) is a rate of lr * sqrt(G0) over the root of a sum that starts at G0.
  const double adagrad_lr = lr_ * std::sqrt(initial_g2sum_);
  SparseSpec spec{.dim = dim, .optimizer = Adam{.lr = lr_}};
  if (kind_ == Kind::kNaive) spec.optimizer = SGD{.lr = lr_};
  if (kind_ == Kind::kAdagrad) spec.optimizer = RowwiseAdagrad{adagrad_lr, initial_g2sum_};
  if (kind_ == Kind::kStdAdagrad) spec.optimizer = Adagrad{adagrad_lr, initial_g2sum_};
  spec.average_occurrences = kind_ == Kind::kAdagrad || kind_ == Kind::kStdAdagrad;
  return spec;
}

bool PaddleRule::Suits(const Optimizer& optimizer) const {
  return kind_ != Kind::kSharedAdam && optimizer.index() == Definition(1).optimizer.index();
}

void PaddleRule::ConvertState(std::span<const float> state, const Optimizer& optimizer,
                              std::vector<float>& converted) const {
  if (const auto* adam = std::get_if<Adam>(&optimizer)) {
    converted.insert(converted.end(), state.begin(), state.end() - 2);
    converted.insert(converted.end(), {StepsTaken(state.back(), adam->betas[1]), 0});
    return;
  }
  for (const float sum : state) converted.push_back(static_cast<float>(initial_g2sum_ + sum));
}

}  // namespace emberps
