#include "worker/checkpoint/collective.h"

#include "worker/checkpoint/checkpoint_calls.h"
#include "worker/notice.h"

namespace emberps {
namespace {

// Rank 0 broadcasts a progress report as a barrier's sum, to which the other ranks add zeros. A report is 1,024
// doubles: the phase, a status code, and the bytes of the status's message, cut or padded with zeros.
//
// Workers of different releases in one job must agree on this encoding, so it cannot change.
enum Phase { kNoReport = 0, kRunning = 1, kFinished = 2 };
constexpr size_t kReportSize = 1024;

std::vector<double> EncodeReport(Phase phase, const absl::Status& outcome = absl::OkStatus()) {
  std::vector<double> values = {static_cast<double>(phase), static_cast<double>(outcome.code())};
  for (const unsigned char byte : outcome.message()) values.push_back(byte);
  values.resize(kReportSize);
  return values;
}

absl::Status DecodeOutcome(const std::vector<double>& values) {
  std::string message;
  for (size_t i = 2; i < values.size() && values[i] != 0; ++i)
    message += static_cast<char>(static_cast<int>(values[i]));
  return {static_cast<absl::StatusCode>(static_cast<int>(values[1])), message};
}

}  // namespace

absl::Status RunOnRankZero(Session& session, const char* verb, const std::string& name,
                           const std::function<absl::Status(const OnProgress&)>& operation) {
  EMBER_RETURN_IF_ERROR(session.Gather({}).status());
  if (session.placement().rank != 0) {
    while (true) {
      EMBER_ASSIGN_OR_RETURN(const std::vector<double> report, session.Gather(EncodeReport(kNoReport)));
      if (report.size() == kReportSize && report[0] == static_cast<double>(kFinished)) return DecodeOutcome(report);
      if (report.size() != kReportSize || report[0] != static_cast<double>(kRunning)) {
        return absl::FailedPreconditionError(absl::StrCat(verb, " needs rank 0, which has left the job or died"));
      }
    }
  }
  absl::Status outcome = operation([&](uint64_t done, uint64_t total) {
    Notice(ProgressLine(verb, name, done, total));
    // Keeps the others' wait from running into straggler_timeout.
    return session.Gather(EncodeReport(kRunning)).status();
  });
  outcome.Update(session.Gather(EncodeReport(kFinished, outcome)).status());
  return outcome;
}

}  // namespace emberps
