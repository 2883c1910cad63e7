#include "absl/strings/str_replace.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/tools/ps_train/samples.h"

namespace emberps::train {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::SizeIs;
using testing::StartsWith;

constexpr char kHeader[] = "liked,user,price\n";
constexpr char kRows[] = "1,ann,0.5\n0,bob,2.25\n1,ann,\n0,cy,-3\n";

std::string Clean() { return absl::StrCat(kHeader, kRows); }

std::string Changed(absl::string_view from, absl::string_view to) { return absl::StrReplaceAll(Clean(), {{from, to}}); }

TEST(TableLayoutTest, ReadsLabelsCategoriesAndFractions) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(Clean()));
  const std::vector<Sample>& samples = parsed.train;
  ASSERT_THAT(LabelsOf(samples), ElementsAre(1, 0, 1, 0));
  EXPECT_EQ(samples[0].features[0].id, samples[2].features[0].id);
  EXPECT_NE(samples[0].features[0].id, samples[1].features[0].id);
  EXPECT_EQ(samples[1].features[1], (Feature{samples[0].features[1].id, 2.25, 1, true}));
  EXPECT_THAT(samples[2].features, SizeIs(1));
  EXPECT_EQ(parsed.layout.schema.fields, 2);
  EXPECT_EQ(parsed.layout.description, R"(csv from line 2; label "liked"; categories "user"; numeric "price")");
}

TEST(TableLayoutTest, FilesAsPeopleSaveThemGiveTheSameSamples) {
  ASSERT_OK_AND_ASSIGN(const Parsed clean, ParseText(Clean()));
  const std::string variants[] = {
      "\xEF\xBB\xBF" + Changed("\n", "\r\n"),
      Changed(",", ";"),
      Changed(",", "\t"),
      Changed(",", "|"),
      Changed(",", " , "),
      Changed("\n", ",\n"),
      Changed("\n", "\n\n,,\n \n"),
      Changed("ann", "\"ann\""),
      Changed("ann,\n", "ann,N/A\n"),
      Changed("liked,user", "Liked,USER "),
      absl::StrReplaceAll(Clean(), {{",", ";"}, {".", ","}}),
      absl::StrReplaceAll(Clean(), {{"\n1,", "\nTRUE,"}, {"\n0,", "\nno,"}}),
      absl::StrReplaceAll(Clean(), {{"\n1,", "\n+1,"}, {"\n0,", "\n-1.0,"}}),
      absl::StrCat("\"liked\",\"user\",\"price\"\n\"1\",\"ann\",\"0.5\"\n", "0,bob,2.25\n1,ann,\"\"\n0,cy,-3\n"),
      "Ratings of May\n\n" + Clean(),
      "Ratings,,\nExported,2024,\n,,\n" + Clean(),
      "2024-05-31,,\n" + Clean(),
      "Ratings, all of them\n# by hand\n" + Clean(),
      "sep=;\n" + Changed(",", ";"),
      Changed(",", "::"),
      Changed(",", "\x01"),
      absl::StrReplaceAll(Clean(), {{",\n", " NA\n"}, {",", "  "}}),
      absl::StrReplaceAll(Clean(), {{",\n", " NA\n"}, {",", " "}, {"ann", "\"ann\""}}),
      Changed("1,ann,\n", absl::StrCat("\xEF\xBB\xBF", kHeader, "1,ann,\n")),
  };
  for (const std::string& text : variants) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(text, {.label = "LIKED"}, text));
    EXPECT_EQ(parsed.train, clean.train);
    EXPECT_EQ(parsed.test, clean.train);
  }
}

TEST(TableLayoutTest, QuotedCellsHoldDelimitersQuotesAndLineBreaks) {
  const std::string text = "y,a,b\n1,\"x,\n\n\"\"y\"\"\",p\n0,5\" disk,p\n1,\"5\"\" disk\",p\n";
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(text));
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(1, 0, 1));
  EXPECT_EQ(parsed.train[0].features[1], parsed.train[1].features[1]);
  EXPECT_EQ(parsed.train[1].features, parsed.train[2].features);
  EXPECT_ERROR(ParseText(text + "1,x\n"), kInvalidArgument, "line 7");
}

TEST(TableLayoutTest, OneValueInTwoColumnsIsTwoFeatures) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("1,7,7\n0,8,7\n"));
  ASSERT_THAT(parsed.train, SizeIs(2));
  EXPECT_NE(parsed.train[0].features[0].id, parsed.train[0].features[1].id);
}

TEST(TableLayoutTest, AWholeNumberIsOneCategoryWithOrWithoutAPoint) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("1,17\n", {}, "1,17.0\n"));
  EXPECT_EQ(parsed.test, parsed.train);
}

TEST(TableLayoutTest, MalformedLinesNameTheFileAndTheLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"1,ann\n", "expected 3 columns but found 2"},
      {"1,ann,1,2\n", "expected 3 columns but found 4"},
      {"7,ann,1\n", R"(in column "liked", the label "7" is not 0, 1 or -1)"},
      {",ann,1\n", R"(in column "liked", the label "" is not a number)"},
      {"-1,ann,1\n", R"(in column "liked", the labels include both 0 and -1)"},
      {"user,liked,price\n", R"(in column "liked", the label "user" is not a number)"},
      {"1,ann,inf\n", R"(in column "price", "inf" is not)"},
      {"1,ann,\"1,234.5\"\n", R"(in column "price", "1,234.5" is not)"},
      {"1,\"ann\"e,1\n", "a quote is out of place"},
      {"1,\"ann,1\n", "a quote is never closed"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_ERROR(ParseText(absl::StrCat(Clean(), kRows, kRows, line, kRows)), kInvalidArgument,
                 absl::StrCat("train.txt\", line 14: ", cause));
  }
}

TEST(TableLayoutTest, DecoratedAmountsAreRefusedAndNotTakenForCategories) {
  for (const char* amount : {"1 234,5", "1.234,5", "$2.50", "(2.5)", "2.5-", "−2.5", "12.5%"}) {
    EXPECT_ERROR(ParseText(absl::StrCat("1;", amount, "\n0;7\n")), kInvalidArgument, "is not a plain, finite number");
  }
  EXPECT_ERROR(ParseText("1;1.250\n0;980\n"), kInvalidArgument, "may separate thousands");
  EXPECT_OK(ParseText("1;1.250\n0;980\n", {.numeric = {"1"}}));
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("1,10.0.0.1,31.12.2024,17.0,1.18e2\n"));
  EXPECT_THAT(parsed.layout.description, EndsWith("categories 1, 2, 3, 4"));
}

TEST(TableLayoutTest, AMalformedFirstRowIsNotTakenForATitleOrAHeader) {
  EXPECT_ERROR(ParseText(absl::StrCat("oops,ann,0.5\n", kRows)), kInvalidArgument, "line 1:");
  EXPECT_ERROR(ParseText(absl::StrCat("1,ann\n", kRows)), kInvalidArgument, "line 1:");
  EXPECT_ERROR(ParseText(absl::StrCat(kHeader, "oops,dee,x\n", kRows)), kInvalidArgument, "line 2:");
}

TEST(TableLayoutTest, FilesWithoutSamplesOrColumnsAreRefused) {
  for (const char* text : {"", "\n \n", kHeader}) EXPECT_ERROR(ParseText(text), kInvalidArgument, "holds no samples");
  EXPECT_ERROR(ParseText("ann\nbob\n"), kInvalidArgument, "nor columns separated by");
}

TEST(TableLayoutTest, FlagsTakeNamesNumbersAndRanges) {
  const std::string text = "Row Id,a,b,c,y\n1,1,2,3,1\n2,4,5,6,0\n";
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(text, {.label = "4", .ignore = {"row_id"}, .numeric = {"1-2"}}));
  EXPECT_THAT(parsed.layout.description, EndsWith(R"(label "y"; categories "c"; numeric "a", "b"; ignored "Row Id")"));
  EXPECT_ERROR(ParseText(absl::StrReplaceAll(text, {{"y", "z"}})), kInvalidArgument, "--label picks the column");
  EXPECT_ERROR(ParseText(text, {.label = "z"}), kInvalidArgument, R"(--label names "z", but the 5 columns are "Row)");
  EXPECT_ERROR(ParseText(text, {.label = "1-2"}), kInvalidArgument, "names 2 columns");
  EXPECT_ERROR(ParseText(text, {.numeric = {"3-5"}}), kInvalidArgument, "--numeric names \"3-5\"");
  EXPECT_ERROR(ParseText(text, {.ignore = {"4"}}), kInvalidArgument, "includes the label");
  EXPECT_ERROR(ParseText(text, {.ignore = {"0-3"}}), kInvalidArgument, "nothing is left");
}

TEST(TableLayoutTest, TheTestFileIsMatchedByName) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(Clean(), {}, "Price;extra;Liked;User\n0,5;x;1;ann\n"));
  EXPECT_THAT(parsed.test, ElementsAre(parsed.train[0]));
  ASSERT_OK_AND_ASSIGN(const Parsed headless, ParseText(Clean(), {}, kRows));
  EXPECT_EQ(headless.test, parsed.train);
  EXPECT_ERROR(ParseText(Clean(), {}, "liked,user\n1,ann\n"), kInvalidArgument, "test.txt\" has no column \"price\"");
  EXPECT_ERROR(ParseText(Clean(), {}, "1,ann\n"), kInvalidArgument, "test.txt\" has 2 columns");
  EXPECT_ERROR(ParseText(Clean(), {}, "1 3:1\n"), kInvalidArgument, "test.txt\" looks like libfm");
}

TEST(TableLayoutTest, RolesDoNotDependOnWhichRowsComeFirst) {
  for (const char* early : {"", "NA", "7"}) {
    std::string dull;
    for (int i = 0; i < 3000; ++i) absl::StrAppend(&dull, i % 2, ",ann,", early, "\n");
    for (const std::string& rows : {dull + kRows, kRows + dull}) {
      EXPECT_THAT(Must(ParseText(kHeader + rows)).layout.description, EndsWith(R"(numeric "price")")) << early;
    }
  }
  EXPECT_THAT(Must(ParseText(Clean(), {.categorical = {"price"}})).layout.description, EndsWith(R"("user", "price")"));
}

TEST(TableLayoutTest, AHeaderOfNumbersNeedsItsFlag) {
  EXPECT_THAT(Must(ParseText("0,1\n1,5\n0,1\n")).train, SizeIs(3));
  EXPECT_THAT(Must(ParseText("0,1,2\n1,5,5\n")).layout.warnings, ElementsAre(HasSubstr("give --header")));
  const Parsed parsed = Must(ParseText("0,1\n1,5\n0,1\n", {.header = true}, "0,1\n1,5\n"));
  EXPECT_THAT(LabelsOf(parsed.train), ElementsAre(1, 0));
  EXPECT_THAT(parsed.test, ElementsAre(parsed.train[0]));
  EXPECT_THAT(Must(ParseText("low,ann\nhigh,bob\n", {.header = false})).train, SizeIs(2));
}

TEST(TableLayoutTest, ATimeOfDayIsNoPairAndRsRowNumbersAreNoColumn) {
  EXPECT_THAT(Must(ParseText("1,0.5,2020-01-02 12:30\n0,1.5,2020-01-03 10:15\n")).layout.description,
              StartsWith("csv"));
  EXPECT_THAT(Must(ParseText("\"y\" \"a\"\n\"1\" 1 \"x\"\n\"2\" 0 \"z\"\n")).layout.description,
              EndsWith(R"(label "y"; categories "a"; ignored 0)"));
}

TEST(TableLayoutTest, RecBolesTypesGiveTheRoles) {
  const Parsed parsed =
      Must(ParseText("user_id:token\tage:float\tsize:token\ttags:token_seq\tlabel:float\n"
                     "1\t30\t1.5\ta b\t1\n2\t40\t2\tb\t0\n",
                     {.ignore = {"user_id"}}));
  EXPECT_THAT(
      parsed.layout.description,
      HasSubstr(R"(label "label:float"; categories "size:token"; lists "tags:token_seq"; numeric "age:float")"));
  ASSERT_THAT(parsed.train[0].features, SizeIs(4));
  EXPECT_EQ(parsed.train[0].features[3], parsed.train[1].features[2]);
}

TEST(TableLayoutTest, ATestFileToPredictMayLackItsLabels) {
  const Parsed clean = Must(ParseText(Clean()));
  for (const char* test : {"id,user,price\n9,ann,0.5\n", "ann,0.5\n", "liked,user,price\n,ann,0.5\n", "?,ann,0.5\n"}) {
    const Parsed parsed = Must(ParseText(Clean(), {.predicts = true}, test));
    EXPECT_FALSE(parsed.layout.test->labeled) << test;
    ASSERT_THAT(parsed.test, SizeIs(1)) << test;
    EXPECT_EQ(parsed.test[0].features, clean.train[0].features) << test;
    EXPECT_ERROR(ParseText(Clean(), {}, test), kInvalidArgument, "--predict");
  }
  // Each row gets its prediction, however little is in it.
  for (const char* test : {"user,price\n,\nann,\n\n,\n", ",\nann,\nbob,2\n", "ann,\n,\nbob,2\n"}) {
    EXPECT_THAT(Must(ParseText(Clean(), {.predicts = true}, test)).test, SizeIs(3)) << test;
  }
  EXPECT_THAT(Must(ParseText("y,user\n1,ann\n0,bob\n", {.predicts = true}, "user\nann\ncy\n")).test, SizeIs(2));
  EXPECT_THAT(Must(ParseText("1,ann,x\n0,bob,y\n", {.predicts = true}, "ann,x\ncy,z\n")).test, SizeIs(2));
}

TEST(TableLayoutTest, RecognizesCriteo) {
  std::string full = "1";
  for (int i = 1; i < 40; ++i) absl::StrAppend(&full, "\t", i <= 13 ? absl::StrCat(i - 3) : "68fd1e64");
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("0" + std::string(39, '\t') + "\n" + full + "\n"));
  EXPECT_THAT(parsed.layout.description, StartsWith("criteo from line 1"));
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(0, 1));
  EXPECT_THAT(parsed.train[0].features, SizeIs(0));
  ASSERT_THAT(parsed.train[1].features, SizeIs(39));
  EXPECT_EQ(parsed.train[1].features[0].value, -2);
  for (const Feature& feature : parsed.train[1].features) EXPECT_EQ(feature.numeric, feature.field < 13);
  EXPECT_ERROR(ParseText(Clean(), {.format = Format::kCriteo}), kInvalidArgument, "criteo needs at least 40 columns");
}

TEST(TableLayoutTest, RecognizesAvazu) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed,
                       ParseText("id,click,hour\n18446744073709551615,0,14102100\n1000009418151094273,1,14102100\n"));
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(0, 1));
  EXPECT_THAT(parsed.train[0].features, ElementsAre(parsed.train[1].features[0]));
}

TEST(TableLayoutTest, RecognizesMovieLens) {
  for (const char* text :
       {"196\t242\t3\t881250949\n186\t302\t5\t891717742\n", "196::242::3::881250949\n186::302::5::891717742\n",
        "user_id:token\titem_id:token\trating:float\ttimestamp:float\n196\t242\t3\t881250949\n186\t302\t5\t891717742\n",
        "userId,movieId,rating,timestamp\n1,2,3.0,964982703\n1,6,5.0,964981247\n"}) {
    ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(text));
    EXPECT_EQ(parsed.layout.schema.loss, Loss::kSquared);
    ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(3, 5));
    EXPECT_THAT(parsed.train[0].features, SizeIs(2));
  }
  ASSERT_OK_AND_ASSIGN(const Parsed clicks, ParseText("1\t242\t3\t881250949\n0\t302\t5\t891717742\n"));
  EXPECT_THAT(clicks.layout.description, HasSubstr("label 0"));
}

}  // namespace
}  // namespace emberps::train
