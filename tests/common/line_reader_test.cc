#include "common/line_reader.h"

#include <sys/stat.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps {
namespace {

using testing::ElementsAre;

class LineReaderTest : public testing::Test {
 protected:
  static absl::StatusOr<std::vector<std::string>> Lines(const std::string& path) {
    EMBER_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
    std::vector<std::string> lines;
    for (absl::string_view line;; lines.emplace_back(line)) {
      EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(line));
      if (!more) return lines;
    }
  }

  absl::StatusOr<std::vector<std::string>> LinesOf(const std::string& text) { return Lines(folder_.Write("f", text)); }

  // Each call adds a gzip member to the same file.
  std::string AppendGzip(const std::string& text) {
    std::string path = folder_.path() / "packed";
    gzFile file = gzopen(path.c_str(), "ab");
    EXPECT_EQ(gzwrite(file, text.data(), text.size()), text.size());
    EXPECT_EQ(gzclose(file), Z_OK);
    return path;
  }

  static std::string Numbers(int count) {
    std::string text;
    for (int i = 0; i < count; ++i) absl::StrAppend(&text, 1'000'000 + int64_t{i} * 7919 % 1'000'000, "\n");
    return text;
  }

  TempDir folder_;
};

TEST_F(LineReaderTest, TakesAnyLineEndingAndDropsMarks) {
  for (const char* text :
       {"a\n\nb\n", "a\n\nb", "a\r\n\r\nb\r\n", "a\r\rb\r", "a\r\r\n\r\r\nb\x1A", "\357\273\277a\n\nb"}) {
    ASSERT_OK_AND_ASSIGN(const auto lines, LinesOf(text));
    EXPECT_THAT(lines, ElementsAre("a", "", "b"));
  }
}

TEST_F(LineReaderTest, ReadsLinesLongerThanItsBlockUpToALimit) {
  const std::string line(700'000, 'x');
  ASSERT_OK_AND_ASSIGN(const auto lines, LinesOf("a\n" + line + "\nb\n"));
  EXPECT_TRUE(lines == (std::vector<std::string>{"a", line, "b"}));
  EXPECT_ERROR(LinesOf("a\n" + std::string(2 * kMaxLineBytes, 'x')), kInvalidArgument, "line 2: the line is longer");
}

TEST_F(LineReaderTest, ReadsEveryGzipMemberWhateverTheName) {
  AppendGzip("a\nb");
  ASSERT_OK_AND_ASSIGN(const auto lines, Lines(AppendGzip("c\nd\n")));
  EXPECT_THAT(lines, ElementsAre("a", "bc", "d"));
}

TEST_F(LineReaderTest, RefusesTruncatedGzip) {
  const std::string path = AppendGzip(Numbers(100'000));
  const uint64_t size = std::filesystem::file_size(path);
  for (const uint64_t kept : {size - 1, size - 8, size / 2, uint64_t{5}}) {
    std::filesystem::resize_file(path, kept);
    EXPECT_ERROR(Lines(path), kInvalidArgument, "truncated") << kept;
  }
}

TEST_F(LineReaderTest, RefusesGzipWithAWrongChecksum) {
  const std::string path = AppendGzip("a\nb\n");
  std::fstream(path, std::ios::in | std::ios::out).seekp(-8, std::ios::end) << "oops";
  EXPECT_ERROR(Lines(path), kInvalidArgument, "damaged");
}

TEST_F(LineReaderTest, NamesWhatIsNotText) {
  EXPECT_ERROR(LinesOf({"\xFF\xFEx\0", 4}), kInvalidArgument, "UTF-16");
  EXPECT_ERROR(LinesOf({"x\0y\0", 4}), kInvalidArgument, "UTF-16");
  EXPECT_ERROR(LinesOf("PK\x03\x04"), kInvalidArgument, "zip");
  EXPECT_ERROR(LinesOf("BZh91AY&SY"), kInvalidArgument, "bzip2");
  EXPECT_ERROR(Lines(folder_.path()), kInvalidArgument, "folder");
  EXPECT_ERROR(Lines(folder_.path() / "absent"), kInvalidArgument, "absent\": No such file");
  const std::string pipe = folder_.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_ERROR(Lines(pipe), kInvalidArgument, "regular file");
}

TEST_F(LineReaderTest, KnowsHowFarItIs) {
  const std::string text = Numbers(400'000);
  for (const std::string& path : {folder_.Write("plain", text), AppendGzip(text)}) {
    ASSERT_OK_AND_ASSIGN(LineReader reader, LineReader::Open(path));
    for (absl::string_view line; reader.line_number() < 200'000;) ASSERT_TRUE(reader.Next(line).value_or(false));
    EXPECT_NEAR(reader.FractionRead(), 0.5, 0.05) << path;
  }
}

}  // namespace
}  // namespace emberps
