// Inputs of many files, and large ones that are read in pieces.
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "common/output_file.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/tools/ps_train/samples.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::train {
namespace {

using testing::ElementsAre;

class FilesTest : public testing::Test {
 protected:
  std::string Path(const std::string& name) const { return folder_.path() / name; }

  std::string Put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(Path(name)).parent_path());
    const std::unique_ptr<OutputFile> file = Must(OutputFile::Create(Path(name)));
    EXPECT_OK(file->Append(text));
    EXPECT_OK(file->Commit());
    return Path(name);
  }

  static absl::StatusOr<Parsed> ParseNamed(const std::vector<std::string>& names) {
    return ParseFiles({.train = names, .loss = Loss::kSquared});
  }

  // Rows whose labels count on from `next`, with a note that is hard to compress. Some notes span lines.
  static std::string Rows(size_t bytes, int& next) {
    std::mt19937_64 random(next);
    std::string text = "y,note,price\n";
    while (text.size() < bytes) {
      std::string note;
      for (size_t words = 20 + random() % 60; words > 0; --words) absl::StrAppend(&note, "w", absl::Hex(random()), " ");
      if (random() % 3 == 0) note = absl::StrCat("\"", note, "\nfirst, second, third\n\n", note, "\"");
      absl::StrAppend(&text, next++, ",", note, ",\n");
    }
    return text;
  }

  static uint64_t BytesRead() {
    std::string name;
    uint64_t bytes = 0;
    std::ifstream("/proc/self/io") >> name >> bytes;
    return bytes;
  }

  TempDir folder_;
};

TEST_F(FilesTest, AFolderAGlobAndListsGiveTheSameSamples) {
  const std::string empty = Put("day/part-0.csv", "y,a,b\n");
  const std::string first = Put("day/part-1.csv", "y,a,b\n1,x,p\n2,x,q\n");
  const std::string second = Put("day/part-2.csv.gz", "B,y,a\nq,3,x\n");
  const std::string third = Put("day/part-3/rest", "4,x,p\n");
  for (const char* marker : {"day/_SUCCESS", "day/.part-1.csv.crc", "day/_temporary/0"})
    Put(marker, std::string("crc\0", 4));
  Put("day/part-4.csv", "");
  const Parsed joined = Must(ParseNamed({Put("a,b[1].csv", "y,a,b\n1,x,p\n2,x,q\ny,a,b\n3,x,q\n4,x,p\n")}));
  ASSERT_THAT(LabelsOf(joined.train), ElementsAre(1, 2, 3, 4));
  for (const std::vector<std::string>& names : std::vector<std::vector<std::string>>{{Path("day")},
                                                                                     {Path("day/*")},
                                                                                     {Path("d*/part-{0,1,2,3}*")},
                                                                                     {empty, first, second, third},
                                                                                     {first + "," + second, third},
                                                                                     {first, Path("day")}}) {
    EXPECT_EQ(Must(ParseNamed(names)).train, joined.train) << names[0];
  }
}

TEST_F(FilesTest, WhatIsMissingOrMalformedIsNamed) {
  const std::string good = Put("day/1", "y,a,b\n1,x,p\n2,x,q\n");
  EXPECT_ERROR(ParseNamed({good, Path("night/*")}), kInvalidArgument, "night/*\": No such file");
  EXPECT_ERROR(ParseNamed({good + "," + Path("typo")}), kInvalidArgument, "typo\": No such file");
  Put("night/_SUCCESS", "");
  EXPECT_ERROR(ParseNamed({good, Path("night")}), kInvalidArgument, "night\" holds no samples");
  EXPECT_ERROR(ParseNamed({good, Put("2", "y,a\n1,x\n")}), kInvalidArgument, "2\" has no column \"b\"");
  EXPECT_ERROR(ParseNamed({good, Put("3", "y,a,b\n1,x,p\n1,x\n")}), kInvalidArgument, "3\", line 3: expected 3");
}

TEST_F(FilesTest, ReadersOfALargeInputReadLittleBeyondTheirSharesWhichHoldEverySampleOnce) {
  int samples = 0;
  Put("big/0.csv", Rows(kSmallInputBytes + (8 << 20), samples));
  Put("big/1.csv.gz", Rows(5 << 20, samples));
  for (int i = 2; i < 9; ++i) Put(absl::StrCat("big/", i, ".csv"), Rows(50'000 * i, samples));
  const Input input = Must(DetectLayout({.train = {Path("big")}, .loss = Loss::kSquared})).train;
  std::vector<float> expected(samples);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(LabelsOf(Must(ReadAll(FileDataset(input)))), expected);

  constexpr uint64_t kWorkers = 3;
  const FileDataset kept(input, FileDataset::Part::kKept);
  std::vector<float> all = LabelsOf(Must(ReadAll(FileDataset(input, FileDataset::Part::kHeldOut))));
  EXPECT_NEAR(all.size(), samples / 10.0, 40);
  for (uint64_t worker = 0; worker < kWorkers; ++worker) {
    const uint64_t before = BytesRead();
    const size_t own = Must(ReadAll(kept, {worker, kWorkers})).size();
    EXPECT_LT(BytesRead() - before, size_t{15} << 20) << "of 28 MiB";
    const size_t others = all.size();
    const uint64_t threads = 1 + 2 * worker;
    for (uint64_t thread = 0; thread < threads; ++thread) {
      const std::vector<float> share =
          LabelsOf(Must(ReadAll(kept, {worker + kWorkers * thread, kWorkers * threads, threads}, 1)));
      all.insert(all.end(), share.begin(), share.end());
    }
    EXPECT_EQ(all.size() - others, own);
    EXPECT_NEAR(own, 0.3 * samples, 0.07 * samples);
  }
  std::ranges::sort(all);
  EXPECT_EQ(all, expected);
}

TEST_F(FilesTest, InALargeInputAnErrorHasItsLineAndAFractionThatThePrescanMissedIsOne) {
  int samples = 0;
  const std::string start = Rows(kSmallInputBytes / 2 + 500'000, samples);
  const std::string path = Put("big", start + "1,late,0.5\n" + Rows(kSmallInputBytes / 2, samples));
  const Input input = Must(DetectLayout({.train = {path}, .loss = Loss::kSquared})).train;
  EXPECT_ERROR(
      ReadAll(FileDataset(input), {}, 1), kInvalidArgument,
      absl::StrCat("line ", std::ranges::count(start, '\n') + 1, R"(: in column "price", "0.5" is a fraction)"));
  EXPECT_OK(ParseFiles({.train = {path}, .loss = Loss::kSquared, .numeric = {"price"}}));

  const Layout late =
      Must(DetectLayout({.train = {path, Put("tail", "y,note,price\n1,a,0.5\n")}, .loss = Loss::kSquared}));
  EXPECT_THAT(late.description, testing::EndsWith(R"(numeric "price")"));
}

}  // namespace
}  // namespace emberps::train
