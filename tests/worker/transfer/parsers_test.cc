// Files that were not written by an export.
#include "tests/worker/transfer/transfer_testing.h"
#include "worker/transfer/safetensors_file.h"
#include "worker/transfer/text_file.h"

namespace emberps {
namespace {

absl::StatusOr<RowMap> ParseWith(decltype(ReadText) read, const std::string& content) {
  const TempDir folder;
  RowMap rows;
  const RowHandler add = [&](const RowBatch& batch, double) {
    AddRows(batch, rows);
    return absl::OkStatus();
  };
  EMBER_RETURN_IF_ERROR(read(folder.Write("file", content), std::nullopt, add).status());
  return rows;
}

constexpr const char* kOpeningLine = "# emberps table 1 {\"name\":\"t\",\"dim\":2,\"sgd\":{}}\n";

TEST(TextParser, TakesWhatPeopleAndSpreadsheetsWrite) {
  const RowMap expected = {{7, {0.5, -1}}, {~uint64_t{0}, {0.001F, 2}}};
  const std::string opening = kOpeningLine;
  for (const std::string& text : std::vector<std::string>{
           "7 0.5 -1\n-1 1e-3 2",
           "# notes\n\n 7\t.5  -1 \r\n18446744073709551615\t+0.001 2.0\r\n",
           "\xEF\xBB\xBFid,0,1\n7, 0.5, -1,\n,,\n\"-1\",\"0.001\",\"2\"\n",
           "key;a;b\n7;0,5;-1\n-1;0,001;2\n",
           "7 9 9\n-1 0.001 2\n7 0.5 -1\n",
           opening + "7 0.5 -1\n# end of 1 rows\n" + opening + "-1 0.001 2\n# end of 1 rows\n",
       }) {
    EXPECT_EQ(Must(ParseWith(ReadText, text)), expected) << text;
  }
}

TEST(TextParser, NamesTheLineAndTheCause) {
  const std::string opening = kOpeningLine;
  const std::pair<std::string, const char*> cases[] = {
      {"", "line 1: the file holds no rows"},
      {"7\n", "line 1: a row must have from 1"},
      {"7 1 2\n\n8 1\n", "line 3: expected an id and 2 weights, but 1 values"},
      {"7,1,2\n8,,2\n", "line 2: \"\" is not a finite"},
      {"7 0,5 1\n", "line 1: \"0,5\" is not a finite"},
      {",id,w\n0,7,0.5\n", "line 1: the column \"id\" must be the first"},
      {"7 1 nan\n", "line 1: \"nan\""},
      {"7 1 1e39\n", "line 1: \"1e39\""},
      {"1.2E+18 1 2\n", "line 1: \"1.2E+18\" is not a 64-bit id"},
      {"18446744073709551616 1 2\n", "not a 64-bit id"},
      {"7 1 2\nid a b\n", "line 2: \"id\""},
      {opening + "7 1 2\n", "line 2: the file ends without"},
      {opening + "7 1 2\n# end of 2 rows\n", "line 3: the last line says"},
      {opening + "# end of 0 rows\n7 1 2\n", "line 3: a row follows"},
      {opening + opening, "line 2: another export begins"},
      {"# emberps table 2 {}\n", "version is \"2\""},
      {"# emberps table 1 {\"dim\":\n", "line 1: the table's definition is malformed"},
  };
  for (const auto& [text, cause] : cases) EXPECT_ERROR(ParseWith(ReadText, text), kInvalidArgument, cause) << text;
}

// Two ids and the given description of the weights, over 24 bytes of zeros.
std::string WithWeights(const std::string& weights) {
  const std::string json = R"({"ids":{"dtype":"I64","shape":[2],"data_offsets":[0,16]},"weights":{)" + weights + "}}";
  return static_cast<char>(json.size()) + std::string(7, '\0') + json + std::string(24, '\0');
}

TEST(SafetensorsParser, RefusesAHeaderThatDoesNotFitItsData) {
  EXPECT_EQ(Must(ParseWith(ReadSafetensors, WithWeights(R"("dtype":"F32","shape":[2,1],"data_offsets":[16,24])"))),
            (RowMap{{0, {0}}}));
  const std::pair<const char*, const char*> cases[] = {
      {R"("dtype":"F32","shape":[2,2],"data_offsets":[16,32])", "truncated"},
      {R"("dtype":"F32","shape":[2,2],"data_offsets":[16,24])", "size of its shape"},
      {R"("dtype":"F32","shape":[1,2],"data_offsets":[16,24])", "1 rows, but there are 2 ids"},
      {R"("dtype":"F32","shape":[2,0],"data_offsets":[16,16])", "from 1 to 8192 weights"},
      {R"("dtype":"F32","shape":[2,1e30],"data_offsets":[16,24])", "whole numbers"},
      {R"("dtype":"F32","shape":[2],"data_offsets":[16,24])", "of shape [rows, dim]"},
      {R"("dtype":"F32","shape":[2,1],"data_offsets":[24,16])", "no range"},
      {R"("dtype":"I32","shape":[2,1],"data_offsets":[16,24])", "must be one of F32"},
      {R"("dtype":)", "not a JSON object"},
  };
  for (const auto& [weights, cause] : cases) {
    EXPECT_ERROR(ParseWith(ReadSafetensors, WithWeights(weights)), kInvalidArgument, cause) << weights;
  }
  EXPECT_ERROR(ParseWith(ReadSafetensors, "7 0.5 -1\n"), kInvalidArgument, "does not start with a safetensors header");
}

}  // namespace
}  // namespace emberps
