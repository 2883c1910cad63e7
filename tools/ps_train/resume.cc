#include "tools/ps_train/resume.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::train {
namespace {

// What the stored values mean. It opens the checkpoint's extra bytes, and the epoch follows.
std::string ModelLine(const Settings& settings) {
  return absl::StrFormat("ps_train 1: %s of dim %d over %d fields, layers [%s], factor scale %g, %s, epoch ",
                         settings.model, settings.shape.dim, settings.shape.fields,
                         absl::StrJoin(settings.shape.hidden, ","), settings.factor_scale,
                         kValueTypeNames[static_cast<size_t>(settings.value_type)]);
}

}  // namespace

absl::StatusOr<int> Resume(Worker& worker, const std::string& name, const Settings& settings) {
  const absl::StatusOr<std::string> extra = worker.Restore(name);
  if (absl::IsNotFound(extra.status())) return 0;
  EMBER_RETURN_IF_ERROR(extra.status());
  absl::string_view rest = *extra;
  if (int epoch = 0; absl::ConsumePrefix(&rest, ModelLine(settings)) && absl::SimpleAtoi(rest, &epoch) && epoch > 0) {
    return epoch;
  }
  return absl::FailedPreconditionError(absl::StrCat("checkpoint ", Quoted(name), " holds ", Quoted(*extra),
                                                    ", but this run is ", Quoted(ModelLine(settings) + "N"),
                                                    ": give --save another name"));
}

absl::Status SaveEpoch(Worker& worker, const std::string& name, const Settings& settings, int epoch) {
  return worker.Save(name, {.extra = absl::StrCat(ModelLine(settings), epoch), .overwrite = true});
}

}  // namespace emberps::train
