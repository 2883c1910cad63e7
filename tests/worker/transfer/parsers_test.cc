// Files that were not written by an export.
#include "tests/worker/transfer/transfer_testing.h"
#include "worker/transfer/safetensors_file.h"
#include "worker/transfer/text_file.h"

namespace emberps {
namespace {

absl::StatusOr<RowMap> ParseWith(FileFormat format, const std::string& content, const TransferOptions& options = {}) {
  const TempDir folder;
  const std::string path = folder.Write("file", content);
  RowMap rows;
  const RowHandler add = [&](const RowBatch& batch, double) {
    AddRows(batch, rows);
    return absl::OkStatus();
  };
  if (format == FileFormat::kText) {
    EMBER_ASSIGN_OR_RETURN(const TextLayout layout, DetectTextLayout(path, options));
    EMBER_RETURN_IF_ERROR(ReadText(path, layout, std::nullopt, add).status());
  } else {
    EMBER_RETURN_IF_ERROR(ReadSafetensors(path, options.ids == IdKind::kRows, std::nullopt, add).status());
  }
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
    EXPECT_EQ(Must(ParseWith(FileFormat::kText, text)), expected) << text;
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
  for (const auto& [text, cause] : cases)
    EXPECT_ERROR(ParseWith(FileFormat::kText, text), kInvalidArgument, cause) << text;
}

TEST(TextParser, TakesWhatPandasNumPyAndWord2vecWrite) {
  const std::pair<const char*, TransferOptions> cases[] = {
      {",item_id,a,b\n0,501,0.5,-1\n1,77,0.25,2\n", {}},
      {"Unnamed: 0\tid\t0\t1\n5\t501\t0.5\t-1\n3\t77\t0.25\t2\n", {}},
      {"0,1,itemId\n0.5,-1,501\n0.25,2,77\n", {}},
      {",0,1\n501,0.5,-1\n77,0.25,2\n", {}},
      {"item_id,0,1\n501,0.5,-1\nitem_id,0,1\n77,0.25,2\n", {}},
      {"0,0.5,-1,501\n1,0.25,2,77\n", {.id_column = "3"}},
      {"movie,3,60\n501,0.5,-1\n77,0.25,2\n", {}},
      {"id,a,b\n501.0,0.5,-1\n77.0,0.25,2\n", {}},
      {"# id a b\n5.010000e+02 5.0e-01 -1.0e+00\n7.700000e+01 2.5e-01 2.0e+00\n", {}},
      {"\"V1\" \"V2\"\n\"501\" 0.5 -1\n\"77\" 0.25 2\n", {}},
      {"2 2\n501 0.5 -1 \n77 0.25 2 \n", {}},
      {"501 0.5 -1\n77,0.25,2\n", {}},
      {"0,1,2\n501,0.5,-1\n77,0.25,2\n", {.header = true}},
      {"0,501,0.5,-1\n1,77,0.25,2\n", {.id_column = "1"}},
      {",sku,a,b\n0,501,0.5,-1\n1,77,0.25,2\n", {.id_column = "SKU"}},
      {"user_id,item_id,a,b\n9,501,0.5,-1\n9,77,0.25,2\n", {.id_column = "item_id"}},
  };
  for (const auto& [text, options] : cases) {
    EXPECT_EQ(ParseWith(FileFormat::kText, text, options).value_or(RowMap()),
              (RowMap{{501, {0.5, -1}}, {77, {0.25, 2}}}))
        << text;
  }
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "0 10 0.5\n1 20 0.25\n")), (RowMap{{0, {10, 0.5}}, {1, {20, 0.25}}}));
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "0,1\n501,0.5\n", {.header = true})), (RowMap{{501, {0.5}}}));
  const RowMap numbered = {{0, {1, 2}}, {1, {0.5, 3}}};
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "0 1 2\n1 0.5 3\n", {.header = false})), numbered);
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "1.0 2.0\n0.5 3.0\n", {.ids = IdKind::kRows})), numbered);
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, ",0,1\n0,1.0,2.0\n1,0.5,3.0\n")), numbered);
}

TEST(TextParser, AnAmbiguousFileNamesTheFlagThatSettlesIt) {
  const std::pair<const char*, const char*> cases[] = {
      {"0,1,2\n501,0.5,-1\n77,0.25,2\n", "give --header"},
      {"1,2,3,4\n501,0.5,-1,1\n", "give --header"},
      {"0,0.5,-1,501\n1,0.25,2,77\n", "give --id_column 3"},
      {",a,sku\n1,0.5,501\n2,0.25,501\n3,0.25,77\n", "give --id_column 2"},
      {"id,word,a\n0,red,0.5\n", "--id_column"},
      {"id,a,b\n7,0.5,\n", "the header has 3 names, but line 2 has 2 values"},
      {"id,a\n7,(0.5)\n", "\"(0.5)\" is not a finite"},
      {"7,NA,9\n8,0.5,1\n", "line 1: \"NA\" is not a finite"},
      {"7,,9\n8,0.5,1\n", "line 1: \"\" is not a finite"},
      {"id,a,b\n,1,2\n8,0.5,1\n", "line 2: \"\" is not a 64-bit id"},
      {"2 1\n11 0.5\n12 0.25\n", "give --header"},
      {"0,501,0.5,-1\n1,77,0.25,2\n", "give --id_column 1"},
      {",sku,a\n7,501,0.5\n3,77,0.25\n", "give --id_column 1"},
      {",0,1,2\n0,501.0,0.5,-1.0\n1,77.0,0.25,2.0\n", "give --id_column 1"},
      {",word,a\n0,red,0.5\n1,blue,0.25\n", "give --id_column 1"},
      {"user_id,item_id,a\n9,501,0.5\n", "name one in --id_column"},
      {"0.5 -1\n0.25 2\n", "give --ids rows"},
      {"1.234568e+08 0.5\n", "may have lost digits"},
      {"1 0.5\n2 0.5\nred 0.5\n", "give --ids strings"},
      {"3 2\n501 0.5 -1\n77 0.25 2\n", "the header gives 3 rows, but there are 2"},
      {"red 0.5,1,2\nblue 0.5,1,2\n", "ends in a number"},
      {"red 0.5 1\nblue 0.5 1 2\n", "line 2: expected an id and 2 weights"},
  };
  for (const auto& [text, cause] : cases)
    EXPECT_ERROR(ParseWith(FileFormat::kText, text), kInvalidArgument, cause) << text;
}

TEST(TextParser, WordsAreHashedWhateverTheyLookLike) {
  std::string glove;
  RowMap expected;
  for (const char* word :
       {"at home", "#", "the", ",", "\"", "1990", "\"the\"", "nan", "#tag", "New York", "é", ". . ."}) {
    absl::StrAppend(&glove, word, " 0.5 ", expected.size(), "\n");
    expected.emplace(HashString(word), std::vector{0.5F, static_cast<float>(expected.size())});
  }
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, glove)), expected);
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "12 2\n" + glove)), expected);
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "word,10,20\n\"Paris, TX\",0.5,1\n")),
            (RowMap{{HashString("Paris, TX"), {0.5, 1}}}));
  EXPECT_EQ(Must(ParseWith(FileFormat::kText, "007 0.5\n", {.ids = IdKind::kStrings})),
            (RowMap{{HashString("007"), {0.5}}}));
}

// Two ids and the given description of the weights, over 24 bytes of zeros.
std::string WithWeights(const std::string& weights) {
  const std::string json = R"({"ids":{"dtype":"I64","shape":[2],"data_offsets":[0,16]},"weights":{)" + weights + "}}";
  return static_cast<char>(json.size()) + std::string(7, '\0') + json + std::string(24, '\0');
}

TEST(SafetensorsParser, RefusesAHeaderThatDoesNotFitItsData) {
  EXPECT_EQ(
      Must(ParseWith(FileFormat::kSafetensors, WithWeights(R"("dtype":"F32","shape":[2,1],"data_offsets":[16,24])"))),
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
    EXPECT_ERROR(ParseWith(FileFormat::kSafetensors, WithWeights(weights)), kInvalidArgument, cause) << weights;
  }
  EXPECT_ERROR(ParseWith(FileFormat::kSafetensors, "7 0.5 -1\n"), kInvalidArgument,
               "does not start with a safetensors header");
}

}  // namespace
}  // namespace emberps
