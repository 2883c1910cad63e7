// The commands that make and use checkpoints.
#include <array>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/time/time.h"
#include "common/text.h"
#include "common/value_type_names.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/support/report.h"
#include "worker/checkpoint/checkpoint_calls.h"
#include "worker/job/enrolment.h"

ABSL_FLAG(bool, incremental, false, "Write only what has changed since the last save, if that one is still there.");
ABSL_FLAG(bool, overwrite, false, "Replace a checkpoint of that name, once the new one is complete.");
ABSL_FLAG(int, keep, 0, "Afterwards keep only this many of the newest, counting serving copies apart. 0 keeps all.");
ABSL_FLAG(std::string, serving_copy, "",
          "fp32, fp16, bf16 or int8: write only the weights, in that type, for --serve.");

namespace emberps {
namespace {

using Summary = v1::CheckpointSummary;

absl::StatusOr<std::optional<ValueType>> ServingCopyFlag() {
  const std::string name = absl::GetFlag(FLAGS_serving_copy);
  if (name.empty()) return std::nullopt;
  if (const auto type = FindValueType<ValueType>(name, kValueTypeNames)) return type;
  return absl::InvalidArgumentError("--serving_copy must be fp32, fp16, bf16 or int8, not " + Quoted(name));
}

absl::string_view ServingType(const Summary& summary) {
  const auto type = static_cast<size_t>(summary.serving_type());
  return type < kValueTypeNames.size() ? kValueTypeNames[type] : "unknown";
}

std::string KindOf(const Summary& summary) {
  if (summary.has_serving_type()) return absl::StrCat("serving ", ServingType(summary));
  return summary.incremental() ? "incremental" : "full";
}

std::string TimeOf(const Summary& summary) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMicros(summary.time()), absl::UTCTimeZone());
}

std::string AsJson(const Summary& summary) {
  return JsonObject({{"name", JsonString(summary.name())},
                     {"time", JsonString(TimeOf(summary))},
                     {"incremental", summary.incremental() ? "true" : "false"},
                     {"serving_copy", summary.has_serving_type() ? JsonString(ServingType(summary)) : "null"},
                     {"num_shards", absl::StrCat(summary.num_shards())},
                     {"rows", absl::StrCat(summary.rows())},
                     {"bytes", absl::StrCat(summary.bytes())}});
}

OnProgress Reporter(const char* verb, const std::string& name) {
  return [verb, name](uint64_t done, uint64_t total) {
    std::cerr << ProgressLine(verb, name, done, total) << "\n";
    return absl::OkStatus();
  };
}

// A connection soon gives up on a wrong address. A long operation waits for a server that restarts as long as a worker
// would.
absl::StatusOr<RetryPolicy> LongOperationPolicy() {
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings,
                         ResolveSettings({}, Environment::OfProcess(), /*read_only=*/false));
  return RetryPolicyOf(settings);
}

absl::StatusOr<int> Show(const char* verb, const absl::StatusOr<Summary>& summary) {
  EMBER_RETURN_IF_ERROR(summary.status());
  std::cout << (absl::GetFlag(FLAGS_json)
                    ? AsJson(*summary)
                    : absl::StrCat(verb, " ", Cell(summary->name()), ": ", summary->rows(), " rows, ",
                                   summary->incremental() ? "an increment of " : "", HumanBytes(summary->bytes())))
            << "\n";
  return 0;
}

absl::StatusOr<int> Save(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 1, 1, "save NAME"));
  const std::string& name = arguments.words.front();
  EMBER_ASSIGN_OR_RETURN(const std::optional<ValueType> serving_copy, ServingCopyFlag());
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Connection> connection, Connection::Open());
  const SaveOptions options{.overwrite = absl::GetFlag(FLAGS_overwrite),
                            .incremental = absl::GetFlag(FLAGS_incremental),
                            .keep = absl::GetFlag(FLAGS_keep),
                            .serving_copy = serving_copy};
  EMBER_ASSIGN_OR_RETURN(const RetryPolicy policy, LongOperationPolicy());
  EMBER_RETURN_IF_ERROR(Enrol(connection->cluster(), policy));
  return Show("saved", SaveCheckpoint(connection->cluster(), policy, name, options, Reporter("saving", name)));
}

absl::StatusOr<int> Serve(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 1, 1, "serve NAME"));
  const std::string& name = arguments.words.front();
  EMBER_ASSIGN_OR_RETURN(Worker worker, ConnectReader());
  EMBER_RETURN_IF_ERROR(worker.Serve(name));
  std::cout << (absl::GetFlag(FLAGS_json) ? JsonObject({{"serving", JsonString(name)}}) : "serving " + Cell(name))
            << "\n";
  return 0;
}

// Restore, Verify and List accept servers that have restored different checkpoints, since they serve to repair that.

absl::StatusOr<int> Restore(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 1, 1, "restore NAME"));
  const std::string& name = arguments.words.front();
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Connection> connection, Connection::Open(ServerSet::Origins::kAny));
  EMBER_ASSIGN_OR_RETURN(const RetryPolicy policy, LongOperationPolicy());
  EMBER_ASSIGN_OR_RETURN(const Summary restored,
                         RestoreCheckpoint(connection->cluster(), policy, name, {}, Reporter("restoring", name)));
  // The restore has succeeded, and the next worker does this too.
  if (const absl::Status enrolled = Enrol(connection->cluster(), policy); !enrolled.ok()) {
    std::cerr << "ps_ctl: warning: the servers have not recorded each other: " << enrolled.message() << "\n";
  }
  return Show("restored", restored);
}

absl::StatusOr<int> Verify(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 1, 1, "verify NAME"));
  const std::string& name = arguments.words.front();
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Connection> connection, Connection::Open(ServerSet::Origins::kAny));
  EMBER_ASSIGN_OR_RETURN(const RetryPolicy policy, LongOperationPolicy());
  return Show("verified", VerifyCheckpoint(connection->cluster(), policy, name, Reporter("verifying", name)));
}

absl::StatusOr<int> List(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 0, 0, "checkpoints"));
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Connection> connection, Connection::Open(ServerSet::Origins::kAny));
  EMBER_ASSIGN_OR_RETURN(const std::vector<Summary> summaries, ListCheckpoints(connection->cluster()));
  std::vector<std::string> objects;
  std::vector<std::vector<std::string>> lines = {{"NAME", "TIME", "KIND", "SHARDS", "ROWS", "WRITTEN"}};
  for (const Summary& summary : summaries) {
    objects.push_back(AsJson(summary));
    lines.push_back({Cell(summary.name()), TimeOf(summary), KindOf(summary), absl::StrCat(summary.num_shards()),
                     absl::StrCat(summary.rows()), HumanBytes(summary.bytes())});
  }
  std::cout << (absl::GetFlag(FLAGS_json) ? JsonObject({{"checkpoints", JsonArray(objects)}}) + "\n"
                                          : AlignedTable(lines));
  return 0;
}

}  // namespace

std::vector<Command> CheckpointCommands() {
  return {
      {"save",
       "Write a checkpoint while training goes on.",
       {.usage = "Usage: ps_ctl save NAME\n\nWrites every table to a checkpoint under the servers' --checkpoint_dir, "
                 "while training goes on.",
        .flags = {"servers", "incremental", "overwrite", "keep", "serving_copy", "json"}},
       &Save},
      {"restore",
       "Replace every table with a checkpoint's.",
       {.usage = "Usage: ps_ctl restore NAME\n\nReplaces all that the servers hold with a checkpoint of any number of "
                 "servers. Running jobs fail.",
        .flags = {"servers", "json"}},
       &Restore},
      {"serve",
       "Switch serving servers to a checkpoint.",
       {.usage = "Usage: ps_ctl serve NAME\n\nLoads a checkpoint on servers that run under --serve, then switches them "
                 "all to it. No lookup fails.\nList every replica, as in --servers 'a1|a2,b1|b2'.",
        .flags = {"servers", "json"}},
       &Serve},
      {"checkpoints",
       "List the checkpoints.",
       {.usage = "Usage: ps_ctl checkpoints\n\nLists the complete checkpoints, oldest first.",
        .flags = {"servers", "json"}},
       &List},
      {"verify",
       "Check a checkpoint for damage.",
       {.usage =
            "Usage: ps_ctl verify NAME\n\nHas the servers read a whole checkpoint, and check its checksums and row "
            "counts.",
        .flags = {"servers", "json"}},
       &Verify},
  };
}

}  // namespace emberps
