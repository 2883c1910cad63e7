#include "server/log/replayer.h"

#include <numeric>
#include <random>

#include "server/storage/data_dir.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

// A primary with a large cache makes a history, and a replica with a small one replays it.
class ConcurrentReplay : public testing::Test {
 protected:
  static constexpr size_t kIds = 2000;
  // With Adam's state, this many rows of 64 weights are more than the replica's whole cache.
  static constexpr size_t kLarge = 1500;

  ConcurrentReplay() {
    RequireOk(primary_->flusher().KeepJournalForFollowers());
    primary_.options.journal_bytes = size_t{256} << 20;
    primary_.Reopen(/*clean=*/false);
    std::iota(ids_.begin(), ids_.end(), 0);
  }

  void Create(const std::string& table, const std::string& definition) {
    RequireOk(primary_.Create(Spec("name: '" + table + "' uniform {} " + definition)));
  }

  void ChangeRows(const std::string& table, size_t count, v1::RowChange::Operation operation = v1::RowChange::PUSH) {
    std::ranges::shuffle(ids_, random_);
    std::vector<float> values(operation == v1::RowChange::REMOVE ? 0 : count * primary_.Info(table).spec().dim());
    for (float& value : values) value = static_cast<float>(random_() % 2001) / 1000 - 1;
    RequireOk(primary_.Change(operation, table, std::span(ids_).first(count), values));
  }

  void MakeRandomHistory() {
    const std::pair<std::string, std::string> tables[] = {{"wide", "dim: 64 adam {}"},
                                                          {"narrow", "dim: 3 sgd { momentum: 0.9 }"},
                                                          {"half", "dim: 8 value_type: FLOAT16 adagrad {}"}};
    for (const auto& [table, definition] : tables) Create(table, definition);
    for (int i = 1; i <= 200; ++i) {
      const auto& [table, definition] = tables[random_() % std::size(tables)];
      if (i % 45 == 0) {
        ChangeRows("wide", kLarge);
      } else if (i % 35 == 0) {
        RequireOk(primary_.Drop(table));
        Create(table, definition);
      } else if (random_() % 8 == 0) {
        v1::WriteRequest request;
        request.mutable_set_learning_rate()->mutable_table()->set_name(table);
        request.mutable_set_learning_rate()->set_lr(1.0 / i);
        RequireOk(primary_.Write(request));
      } else {
        // A replayer gives a thread only to a record with many rows.
        const size_t count = random_() % 2 == 0 ? 1 + random_() % 20 : 64 + random_() % 200;
        ChangeRows(table, count, random_() % 2 == 0 ? v1::RowChange::PUSH : kOperations[random_() % 4]);
      }
    }
  }

  // Record 8 gets a thread. The small records do not, so they arrive while the one before them is still starting.
  std::vector<std::string> MakeShortHistory() {
    Create("t", "dim: 8 adagrad {}");
    for (int i = 0; i < 30; ++i) ChangeRows("t", i % 3 == 0 ? 5 : 1000);
    return History();
  }

  // The primary's journal. Record n is at n - 1.
  std::vector<std::string> History() {
    std::vector<std::string> history;
    const uint64_t last = primary_->log().watermarks().appended;
    for (uint64_t offset = 0; history.size() < last;) {
      for (std::string& payload : Must(primary_->log().journal().Read(history.size(), last, 1 << 20, offset))) {
        history.push_back(std::move(payload));
      }
    }
    return history;
  }

  void OpenReplica(size_t journal_bytes = size_t{2} << 20) {
    replica_.reset();
    replica_ = Must(Database::Open(
        folder_.path(),
        {.cache_bytes = size_t{1} << 20, .durability = Durability::kJournal, .journal_bytes = journal_bytes}));
    replica_->BecomeFollower();
  }

  // Gives the replica the records that it lacks.
  absl::Status Replay(const std::vector<std::string>& history) {
    for (uint64_t next = replica_->log().watermarks().appended + 1; next <= history.size(); ++next) {
      EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(next, history[next - 1]));
      EMBER_RETURN_IF_ERROR(replica_->replayer().Add(std::move(entry), deadline_));
    }
    return replica_->replayer().Finish(deadline_);
  }

  // The ledger, and then each table's row count and the bytes of its rows, with their stamps and optimizer state.
  static std::vector<std::string> Contents(Database& database) {
    std::vector<std::string> contents = {database.ledger().Save().DebugString()};
    for (const std::shared_ptr<Table>& table : database.catalog().tables()) {
      contents.push_back(std::to_string(table->rows));
      std::vector<RowKey> keys(kIds);
      for (uint64_t id = 0; id < kIds; ++id) keys[id] = table->KeyOf(id);
      const size_t first = contents.size();
      contents.resize(first + kIds);
      RequireOk(database.cache().Read(keys, 0, [&](auto positions, auto rows) {
        for (size_t i = 0; i < rows.size(); ++i) {
          if (rows[i] != nullptr) contents[first + positions[i]] = std::string(StoredBytes(*rows[i], keys[0]));
        }
      }));
    }
    return contents;
  }

  void ExpectSameBits() {
    const std::vector<std::string> expected = Contents(*primary_);
    const std::vector<std::string> actual = Contents(*replica_);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) ASSERT_EQ(actual[i], expected[i]) << "at " << i;
    EXPECT_EQ(replica_->log().watermarks().applied, primary_->log().watermarks().appended);
  }

  // Replays the history with `record` in place of number `bad`, and then goes on with the true one.
  void ExpectToFailAndGoOn(const std::vector<std::string>& history, uint64_t bad, const v1::Record& record,
                           absl::StatusCode code) {
    std::vector<std::string> damaged = history;
    damaged[bad - 1] = record.SerializeAsString();
    EXPECT_TRUE(FailsWith(Replay(damaged), code, "record " + std::to_string(bad)));
    ASSERT_OK(replica_->replayer().Finish(deadline_));
    EXPECT_EQ(replica_->log().watermarks().appended, bad - 1);
    EXPECT_EQ(replica_->log().watermarks().applied, bad - 1);
    ASSERT_OK(Replay(history));
    ExpectSameBits();
  }

  static constexpr v1::RowChange::Operation kOperations[] = {v1::RowChange::PUSH, v1::RowChange::ASSIGN,
                                                             v1::RowChange::ADD, v1::RowChange::REMOVE};
  const Deadline deadline_ = Clock::now() + std::chrono::hours(1);
  std::mt19937 random_{1};
  std::vector<uint64_t> ids_ = std::vector<uint64_t>(kIds);
  TestDatabase primary_{/*cache_mb=*/16};
  TempDir folder_;
  std::unique_ptr<Database> replica_;
};

TEST_F(ConcurrentReplay, AFollowerReachesThePrimarysBitsAndKeepsThemThroughACrash) {
  MakeRandomHistory();
  OpenReplica();
  ASSERT_OK(Replay(History()));
  ExpectSameBits();
  OpenReplica();
  ExpectSameBits();
}

TEST_F(ConcurrentReplay, RecoveryFromTheJournalAloneReachesThePrimarysBits) {
  random_.seed(2);
  MakeRandomHistory();
  std::unique_ptr<Journal> journal = Must(Journal::Open(folder_.path() / DataDir::kJournalFolder));
  ASSERT_OK(journal->Replay(0, [](uint64_t, const std::string&) { return absl::OkStatus(); }));
  uint64_t sequence = 0;
  for (const std::string& payload : History())
    ASSERT_OK(journal->Append(++sequence, FrameHeader::For(payload), {payload}));
  journal.reset();
  OpenReplica();
  ExpectSameBits();
}

// A reader that sees a dense table marked as filled must find its rows.
TEST_F(ConcurrentReplay, ARecordWithoutRowsComesAfterTheRowsBeforeIt) {
  Create("t", "dim: 8 adagrad {}");
  for (int i = 0; i < 20; ++i) {
    ChangeRows("t", kIds, v1::RowChange::ASSIGN);
    Create("t" + std::to_string(i), "dim: 1 sgd {}");
  }
  OpenReplica();
  uint64_t sequence = 0;
  for (const std::string& payload : History()) {
    LogEntry entry = Must(ParseEntry(++sequence, payload));
    const bool has_rows = entry.record.request().has_rows();
    ASSERT_OK(replica_->replayer().Add(std::move(entry), deadline_));
    EXPECT_TRUE(has_rows || replica_->log().watermarks().applied == sequence) << sequence;
  }
}

TEST_F(ConcurrentReplay, ABadRecordFailsWithItsNumberAndHoldsBackTheLaterOnes) {
  const std::vector<std::string> history = MakeShortHistory();
  EXPECT_ERROR(ParseEntry(8, "\xff"), kDataLoss, "record 8 is malformed");
  v1::Record record = Must(ParseEntry(8, history[7])).record;
  record.mutable_request()->mutable_rows()->mutable_blocks(0)->mutable_table()->set_name("missing");
  OpenReplica();
  ExpectToFailAndGoOn(history, 8, record, absl::StatusCode::kNotFound);
}

TEST_F(ConcurrentReplay, ARecordThatFailsOnItsThreadCancelsThoseThatHaveStartedBehindIt) {
  constexpr size_t kJournalBytes = size_t{1} << 20;
  const std::vector<std::string> history = MakeShortHistory();
  // Only the append finds that a record is too large for the journal.
  v1::Record record = Must(ParseEntry(8, history[7])).record;
  record.mutable_job()->set_name(std::string(kJournalBytes, 'x'));
  OpenReplica(kJournalBytes);
  ExpectToFailAndGoOn(history, 8, record, absl::StatusCode::kResourceExhausted);
}

TEST_F(ConcurrentReplay, ARecordInPiecesThatRunsOutOfRoomIsFinishedLater) {
  Create("wide", "dim: 64 adam {}");
  OpenReplica();
  ASSERT_OK(Replay(History()));
  ChangeRows("wide", kLarge);
  const std::vector<std::string> history = History();
  {
    const MutexLock no_write_back(replica_->flusher().round_mutex);
    const absl::Status added = replica_->replayer().Add(Must(ParseEntry(history.size(), history.back())), Deadline());
    EXPECT_ERROR(added, kUnavailable, "the cache is full");
    EXPECT_EQ(replica_->log().watermarks().appended, history.size());
    EXPECT_EQ(replica_->log().watermarks().applied, history.size() - 1);
  }
  ASSERT_OK(replica_->replayer().Finish(deadline_));
  ExpectSameBits();
}

}  // namespace
}  // namespace emberps::server
