#include "tools/ps_train/report.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/value_type_names.h"

namespace emberps::train {
namespace {

std::string JsonNumber(std::optional<double> value) {
  return value && std::isfinite(*value) ? absl::StrFormat("%.9g", *value) : "null";
}

std::string ScoreMembers(const Score& score, Loss loss) {
  if (loss == Loss::kSquared) return "\"rmse\": " + JsonNumber(score.rmse);
  return absl::StrCat("\"auc\": ", JsonNumber(score.auc), ", \"logloss\": ", JsonNumber(score.logloss));
}

}  // namespace

std::string FormatScore(const Score& score) {
  if (score.rmse) return absl::StrFormat("rmse %#.5g", *score.rmse);
  if (!score.logloss) return "no labels to score";
  const std::string auc = score.auc ? absl::StrFormat("%.4f", *score.auc) : "undefined (one class)";
  return absl::StrFormat("auc %s  logloss %.4f", auc, *score.logloss);
}

std::string FormatText(const Report& report) {
  std::string text = absl::StrFormat("%s  samples_per_s %.0f\n", FormatScore(report.score), report.samples_per_s);
  if (report.best) absl::StrAppend(&text, FormatScore(*report.best), "  is the best possible on this generated data\n");
  return text;
}

std::string FormatJson(const Report& report) {
  std::vector<std::string> members = {ScoreMembers(report.score, report.loss)};
  const auto add = [&](absl::string_view key, const absl::AlphaNum& value) {
    members.push_back(absl::StrCat("\"", key, "\": ", value));
  };
  // Only our own words, which need no escaping.
  const auto add_word = [&](absl::string_view key, absl::string_view word) {
    add(key, absl::StrCat("\"", word, "\""));
  };
  add("generated", report.best ? "true" : "false");
  if (report.best) {
    add("best_auc", JsonNumber(report.best->auc));
    add("best_logloss", JsonNumber(report.best->logloss));
  }
  add("samples_per_s", JsonNumber(report.samples_per_s));
  add("seconds", report.seconds);
  add("train_samples", report.train_samples);
  add("test_samples", report.score.samples);
  add_word("model", report.settings.model);
  add_word("loss", LossName(report.loss));
  add_word("mode", report.mode);
  add("workers", report.workers);
  add("epochs", report.settings.epochs);
  add("batch_size", report.settings.batch_size);
  add("dim", report.settings.shape.dim);
  add_word("value_type", kValueTypeNames[static_cast<size_t>(report.settings.value_type)]);
  add("lr", report.settings.lr);
  add("l2", report.settings.penalty.weights);
  return absl::StrCat("{", absl::StrJoin(members, ", "), "}\n");
}

std::string FormatText(const Prediction& prediction) {
  const Score& score = prediction.score;
  return absl::StrCat(FormatScore(score), "  test_samples ", score.samples, "\n");
}

std::string FormatJson(const Prediction& prediction) {
  return absl::StrFormat(R"({%s, "samples_per_s": %s, "seconds": %s, "test_samples": %d, "model": "%s", "loss": "%s"})"
                         "\n",
                         ScoreMembers(prediction.score, prediction.loss),
                         JsonNumber(static_cast<double>(prediction.score.samples) / prediction.seconds),
                         JsonNumber(prediction.seconds), prediction.score.samples, prediction.model,
                         LossName(prediction.loss));
}

}  // namespace emberps::train
