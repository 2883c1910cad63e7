#include "server/storage/journal.h"

#include <fstream>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr size_t kFrameBytes = sizeof(FrameHeader) + 8;

class JournalTest : public testing::Test {
 protected:
  JournalTest() { RequireOk(Reopen().status()); }

  static std::string Payload(uint64_t sequence) { return absl::StrFormat("%08d", sequence); }
  static void Overwrite(const fs::path& path, const std::string& content) { std::ofstream(path) << content; }
  fs::path Segment(uint64_t first) const { return folder_.path() / absl::StrFormat("%020d.log", first); }

  // The numbers of the records that are replayed.
  absl::StatusOr<std::vector<uint64_t>> Reopen(uint64_t after = 0) {
    EMBER_ASSIGN_OR_RETURN(journal_, Journal::Open(folder_.path()));
    std::vector<uint64_t> replayed;
    EMBER_RETURN_IF_ERROR(journal_->Replay(after, [&](uint64_t sequence, const std::string& payload) {
      EXPECT_EQ(payload, Payload(sequence));
      replayed.push_back(sequence);
      return absl::OkStatus();
    }));
    return replayed;
  }

  void Append(uint64_t sequence) {
    RequireOk(journal_->Append(sequence, FrameHeader::For(Payload(sequence)), {Payload(sequence)}));
  }

  void AppendSegment(uint64_t first, uint64_t last) {
    journal_->StartSegment();
    for (uint64_t sequence = first; sequence <= last; ++sequence) Append(sequence);
  }

  TempDir folder_;
  std::unique_ptr<Journal> journal_;
};

TEST_F(JournalTest, ReplaysWhatFollowsAnyRecord) {
  AppendSegment(1, 2);
  AppendSegment(3, 5);
  EXPECT_THAT(Reopen().value(), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(Reopen(2).value(), ElementsAre(3, 4, 5));
  EXPECT_THAT(Reopen(3).value(), ElementsAre(4, 5));
  EXPECT_THAT(Reopen(5).value(), IsEmpty());
}

TEST_F(JournalTest, DropsATornTailOfEveryLengthAndGoesOn) {
  AppendSegment(1, 1);
  ASSERT_OK(journal_->Sync(1));
  AppendSegment(2, 3);
  const std::string whole = FileContent(Segment(2));
  for (size_t length = 0; length < whole.size(); ++length) {
    SCOPED_TRACE(length);
    fs::remove(Segment(3));
    Overwrite(Segment(2), whole.substr(0, length));
    const uint64_t kept = 1 + length / kFrameBytes;
    ASSERT_EQ(Reopen().value().size(), kept);
    ASSERT_EQ(journal_->bytes(), kept * kFrameBytes);
    Append(kept + 1);
    ASSERT_EQ(Reopen().value().size(), kept + 1);
  }
}

TEST_F(JournalTest, IntactRecordsBehindAnUnsyncedHoleNeverComeBack) {
  AppendSegment(1, 3);
  AppendSegment(4, 4);
  Overwrite(Segment(1), FileContent(Segment(1)).replace(kFrameBytes, kFrameBytes, kFrameBytes, '\0'));
  EXPECT_THAT(Reopen().value(), ElementsAre(1));
  AppendSegment(2, 3);
  EXPECT_THAT(Reopen().value(), ElementsAre(1, 2, 3));
}

TEST_F(JournalTest, DamageToAnySyncedByteIsReportedWithFileAndOffsetAndChangesNothing) {
  AppendSegment(1, 2);
  ASSERT_OK(journal_->Sync(2));
  const std::string whole = FileContent(Segment(1));
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    Overwrite(Segment(1), damaged);
    EXPECT_ERROR(Reopen(), kDataLoss,
                 absl::StrCat(Segment(1).string(), "\" is damaged at offset ", at / kFrameBytes * kFrameBytes));
    EXPECT_EQ(FileContent(Segment(1)), damaged);
  }
}

TEST_F(JournalTest, ASyncedSegmentThatIsCutShortIsReportedAndTheLaterOnesStay) {
  AppendSegment(1, 2);
  AppendSegment(3, 4);
  ASSERT_OK(journal_->Sync(4));
  for (const uint64_t first : {1, 3}) {
    const std::string whole = FileContent(Segment(first));
    for (const size_t length : {size_t{0}, size_t{5}, kFrameBytes, whole.size() - 1}) {
      Overwrite(Segment(first), whole.substr(0, length));
      EXPECT_ERROR(Reopen(), kDataLoss, "offset");
    }
    Overwrite(Segment(first), whole);
    EXPECT_THAT(Reopen().value(), ElementsAre(1, 2, 3, 4));
  }
}

TEST_F(JournalTest, AMissingSegmentIsReported) {
  for (const uint64_t first : {1, 3, 5}) AppendSegment(first, first + 1);
  ASSERT_OK(journal_->Sync(6));
  fs::remove(Segment(3));
  EXPECT_ERROR(Reopen(), kDataLoss, "records 3 to 4 are missing");
  EXPECT_THAT(Reopen(4).value(), ElementsAre(5, 6));
  fs::remove(Segment(5));
  EXPECT_ERROR(Reopen(), kDataLoss, "synced up to record 6");
}

TEST_F(JournalTest, ASegmentUnderAnotherNameIsReported) {
  AppendSegment(1, 1);
  AppendSegment(2, 2);
  ASSERT_OK(journal_->Sync(2));
  Overwrite(Segment(2), FileContent(Segment(1)));
  EXPECT_ERROR(Reopen(), kDataLoss, "record 1 stands in place of 2");
}

TEST_F(JournalTest, AMarkWithOneSoundCopyStillTellsDamageFromATornTail) {
  AppendSegment(1, 3);
  ASSERT_OK(journal_->Sync(3));
  const std::string mark = FileContent(folder_.path() / "SYNCED");
  const std::string whole = FileContent(Segment(1));
  const std::string copy = mark.substr(mark.size() / 2);
  const std::string torn = "torn" + copy.substr(4);
  for (const std::string& left : {torn + copy, copy + torn, copy}) {
    Overwrite(folder_.path() / "SYNCED", left);
    Overwrite(Segment(1), whole);
    EXPECT_OK(Reopen());
    Overwrite(Segment(1), whole.substr(0, whole.size() - 1));
    EXPECT_ERROR(Reopen(), kDataLoss, ".log");
  }
}

TEST_F(JournalTest, ADamagedMarkIsReported) {
  Overwrite(folder_.path() / "SYNCED", "");
  EXPECT_ERROR(Reopen(), kDataLoss, "SYNCED");
}

TEST_F(JournalTest, ARecordOfANewerVersionIsRefusedRatherThanDropped) {
  FrameHeader header = FrameHeader::For(Payload(1));
  header.version = FrameHeader::kVersion + 1;
  ASSERT_OK(journal_->Append(1, header, {Payload(1)}));
  EXPECT_ERROR(Reopen(), kFailedPrecondition, absl::StrCat("format version ", header.version));
  EXPECT_EQ(fs::file_size(Segment(1)), kFrameBytes);
}

TEST_F(JournalTest, ReleaseDeletesOldSegmentsAndOneThatComesBackIsIgnored) {
  for (const uint64_t first : {1, 3, 5}) AppendSegment(first, first + 1);
  ASSERT_OK(journal_->Sync(6));
  ASSERT_OK(journal_->Release(4));
  EXPECT_EQ(journal_->bytes(), 2 * kFrameBytes);
  EXPECT_FALSE(fs::exists(Segment(1)) || fs::exists(Segment(3)));
  Overwrite(Segment(1), "what power loss left of a deleted file");
  EXPECT_THAT(Reopen(4).value(), ElementsAre(5, 6));
}

TEST_F(JournalTest, ASyncBesideOthersCoversItsOwnRecord) {
  std::mutex order;
  uint64_t last = 0;
  {
    std::vector<std::jthread> writers;
    for (int writer = 0; writer < 4; ++writer) {
      writers.emplace_back([&] {
        for (int i = 0; i < 25; ++i) {
          std::unique_lock lock(order);
          const uint64_t sequence = ++last;
          if (sequence % 10 == 0) journal_->StartSegment();
          Append(sequence);
          lock.unlock();
          EXPECT_OK(journal_->Sync(sequence));
        }
      });
    }
  }
  EXPECT_EQ(Reopen().value().size(), 100);
  fs::remove(Segment(100));
  EXPECT_ERROR(Reopen(), kDataLoss, "synced up to record 100");
}

TEST_F(JournalTest, AReadStaysWithinItsBytesUnlessOneRecordIsLarger) {
  AppendSegment(1, 4);
  uint64_t offset = 0;
  EXPECT_THAT(Must(journal_->Read(0, 4, 2 * kFrameBytes + 1, offset)), ElementsAre(Payload(1), Payload(2)));
  EXPECT_THAT(Must(journal_->Read(2, 4, 1, offset)), ElementsAre(Payload(3)));
  EXPECT_THAT(Must(journal_->Read(3, 4, 1000, offset)), ElementsAre(Payload(4)));
}

TEST_F(JournalTest, AReadEndsWithTheLastRecordAskedFor) {
  AppendSegment(1, 4);
  uint64_t offset = 0;
  EXPECT_THAT(Must(journal_->Read(0, 2, 1000, offset)), ElementsAre(Payload(1), Payload(2)));
  EXPECT_THAT(Must(journal_->Read(2, 2, 1000, offset)), ElementsAre());
  EXPECT_THAT(Must(journal_->Read(2, 9, 1000, offset)), ElementsAre(Payload(3), Payload(4)));
}

}  // namespace
}  // namespace emberps::server
