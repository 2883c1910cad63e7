#include "tools/ps_train/resume.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/cells.h"
#include "common/hashing.h"
#include "common/status.h"
#include "common/text.h"
#include "common/value_type_names.h"
#include "tools/ps_train/description.h"
#include "tools/ps_train/side_worker.h"

namespace emberps::train {
namespace {

constexpr absl::string_view kMeaningFollows = "; columns ";

// What the stored values mean. It opens the checkpoint's extra bytes, and the epoch follows.
std::string ModelLine(const Settings& settings) {
  return absl::StrFormat("ps_train 1: %s of dim %d over %d fields, layers [%s], factor scale %g, %s, epoch ",
                         settings.model, settings.shape.dim, settings.shape.fields,
                         absl::StrJoin(settings.shape.hidden, ","), settings.factor_scale,
                         kValueTypeNames[static_cast<size_t>(settings.value_type)]);
}

// A digest of what must not change between two runs, beside the model's shape.
std::string MeaningOf(const std::optional<Schema>& known) {
  const Schema schema = known.value_or(Schema());
  std::set<std::string> columns;
  for (size_t i = 0; i < schema.columns.names.size(); ++i) {
    const Role role = schema.columns.roles[i];
    if (role != Role::kNumeric && role != Role::kLabel) continue;
    columns.insert(
        absl::StrCat(role == Role::kLabel ? "label " : "numeric ", absl::CHexEscape(NameKey(schema.columns.names[i]))));
  }
  const std::string text = absl::StrCat(LossName(schema.loss), "\n", absl::CHexEscape(schema.classes.positive), "\n",
                                        absl::StrJoin(columns, "\n"));
  return absl::StrCat(absl::Hex(HashBytes(text), absl::kZeroPad16));
}

absl::Status OtherMeaning(const std::string& name) {
  return absl::FailedPreconditionError(absl::StrCat(
      "checkpoint ", Quoted(name),
      " was trained with another loss, label, positive class or set of numeric columns: give --save another "
      "name, or give the flags that make them the same"));
}

// Refuses the `extra` bytes of another model. Those of release 0.1.0 end with the epoch.
absl::StatusOr<int> EpochOf(const std::string& name, absl::string_view extra, const Settings& settings,
                            const Task& task) {
  auto [line, meaning] = std::pair<absl::string_view, absl::string_view>(absl::StrSplit(extra, kMeaningFollows));
  absl::string_view rest = line;
  int epoch = 0;
  if (!absl::ConsumePrefix(&rest, ModelLine(settings)) || !absl::SimpleAtoi(rest, &epoch) || epoch <= 0) {
    return absl::FailedPreconditionError(absl::StrCat("checkpoint ", Quoted(name), " holds ", Quoted(line),
                                                      ", but this run is ", Quoted(ModelLine(settings) + "N"),
                                                      ": give --save another name"));
  }
  if (!meaning.empty() && meaning != MeaningOf(task.schema)) return OtherMeaning(name);
  return epoch;
}

absl::Status AdoptEncoding(const Table& rows, const std::string& name, Task& task) {
  EMBER_ASSIGN_OR_RETURN(Worker side, ConnectBeside(rows));
  EMBER_ASSIGN_OR_RETURN(const Description stored, LoadDescription(side));
  EMBER_RETURN_IF_ERROR(side.Close());
  if (MeaningOf(stored.schema) != MeaningOf(task.schema)) {
    return WithContext(OtherMeaning(name), "the servers now hold the checkpoint's tables");
  }
  task.summary.encoder = stored.encoder;
  task.summary.objective.offset = stored.objective.offset;
  task.summary.objective.scale = stored.objective.scale;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Resume(Worker& worker, const Table& rows, const std::string& name, const Settings& settings,
                           Task& task) {
  // A restore replaces every table, so the checkpoint of another model is refused before it.
  const absl::StatusOr<std::string> extra = worker.ReadExtra(name);
  if (absl::IsNotFound(extra.status())) return 0;
  EMBER_RETURN_IF_ERROR(extra.status());
  EMBER_RETURN_IF_ERROR(EpochOf(name, *extra, settings, task).status());

  EMBER_ASSIGN_OR_RETURN(const std::string restored, worker.Restore(name));
  EMBER_RETURN_IF_ERROR(AdoptEncoding(rows, name, task));
  return EpochOf(name, restored, settings, task);
}

absl::Status SaveEpoch(Worker& worker, const std::string& name, const Settings& settings, const Task& task, int epoch) {
  const std::string extra = absl::StrCat(ModelLine(settings), epoch, kMeaningFollows, MeaningOf(task.schema));
  return worker.Save(name, {.extra = extra, .overwrite = true});
}

}  // namespace emberps::train
