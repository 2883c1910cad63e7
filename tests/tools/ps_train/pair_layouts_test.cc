#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/tools/ps_train/samples.h"

namespace emberps::train {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

TEST(LibFmLayoutTest, ReadsIndicesAndValues) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed,
                       ParseText("# made by hand\n+1 3:1 7:-2.5e-1 9:0 \n-1\tqid:4  7:2 # why\n\n-1\n", {}, "1 7:2\n"));
  EXPECT_EQ(parsed.layout.description, "libfm");
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(1, 0, 0));
  ASSERT_THAT(parsed.train[0].features, SizeIs(2));
  const Feature& seven = parsed.train[0].features[1];
  EXPECT_EQ(seven.value, -0.25);
  EXPECT_THAT(parsed.train[1].features, ElementsAre(Feature{seven.id, 2, seven.field}));
  EXPECT_EQ(parsed.test[0].features, parsed.train[1].features);
}

TEST(LibFmLayoutTest, ReadsFields) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("1 0:5:1 2:5:0.5\n0 2:5:0.5 \n"));
  EXPECT_EQ(parsed.layout.description, "libffm");
  EXPECT_EQ(parsed.layout.schema.fields, 3);
  EXPECT_NE(parsed.train[0].features[0].id, parsed.train[0].features[1].id);
  EXPECT_THAT(parsed.train[1].features, ElementsAre(Feature{parsed.train[0].features[1].id, 0.5, 2}));
}

TEST(LibFmLayoutTest, RefusesMalformedPairs) {
  for (const char* pair : {"3", "3:", ":1", "x:1", "-3:1", "3:inf", "3:1e39", "3:0,5", "3:1:1"}) {
    EXPECT_ERROR(ParseText(absl::StrCat("1 1:1\n0 ", pair, "\n0 2:1\n")), kInvalidArgument,
                 absl::StrCat("train.txt\", line 2: \"", pair, "\" is not index:value"));
  }
  EXPECT_ERROR(ParseText("1 1:1\n", {.numeric = {"1"}}), kInvalidArgument, "which has none");
}

TEST(LibFmLayoutTest, OtherLabelsNeedTheSquaredLoss) {
  EXPECT_ERROR(ParseText("4.5 1:1\n"), kInvalidArgument, "--loss squared");
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText("4.5 1:1\n-1 2:1\n", {.loss = Loss::kSquared}));
  EXPECT_THAT(LabelsOf(parsed.train), ElementsAre(4.5, -1));
}

TEST(LibFmLayoutTest, NanIsAMissingValue) {
  EXPECT_EQ(Must(ParseText("1 1:1 3:nan\n0 2:NaN\n")).train, Must(ParseText("1 1:1\n0\n")).train);
}

TEST(LibFmLayoutTest, ALabelMayHaveAWeight) {
  for (const char* text : {"1:2 1:1\n0:0.5 2:1\n", "+1:2.0 1:1\n-1:0.5 2:1\n", "1:2 0:1:1\n0:0.5 1:2:1\n"}) {
    const Parsed parsed = Must(ParseText(text, {}, text));
    ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(1, 0)) << text;
    EXPECT_EQ(parsed.train[0].weight, 2);
    EXPECT_EQ(parsed.train[1].weight, 0.5);
    EXPECT_EQ(parsed.test, parsed.train);
  }
  EXPECT_ERROR(ParseText("1:1 1:1\n0:1 2:1\n"), kInvalidArgument, "--format libsvm if it is label:weight");
  EXPECT_ERROR(ParseText("1:2 1:1\n0:-1 2:1\n"), kInvalidArgument, "line 2: in \"0:-1\", the weight");
}

TEST(LibFmLayoutTest, LinesToPredictMayLackTheirLabels) {
  const Parsed parsed = Must(ParseText("1 1:1 3:2\n0 2:1\n", {.predicts = true}, "1:1 3:2\n2:1\n"));
  EXPECT_EQ(parsed.test[0].features, parsed.train[0].features);
  EXPECT_ERROR(ParseText("1 1:1 3:2\n0 2:1\n", {}, "1:1 3:2\n2:1\n"), kInvalidArgument, "give --predict");
  EXPECT_ERROR(ParseText("1:2 1:1\n0:0.5 2:1\n", {.predicts = true}, "1:0.1 2:1\n1:3 2:1\n"), kInvalidArgument,
               "label:weight or with index:value");
}

constexpr char kSlots[] =
    "click:0 dense_feature:0.05 dense_feature:0.4 1:737395 2:737395 2:18446744073709551615\n"
    "click:1 dense_feature:0 dense_feature:1 2:737395\n";

TEST(SlotLayoutTest, ReadsListsAndMissingSlots) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(kSlots));
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(0, 1));
  const std::vector<Feature>& first = parsed.train[0].features;
  ASSERT_THAT(first, SizeIs(5));
  EXPECT_NE(first[0].id, first[1].id);
  EXPECT_NE(first[2].id, first[3].id);
  EXPECT_EQ(first[3].field, first[4].field);
  EXPECT_THAT(parsed.train[1].features,
              ElementsAre(Feature{first[0].id, 0, 0, true}, Feature{first[1].id, 1, 0, true}, first[3]));
  EXPECT_EQ(parsed.layout.schema.fields, 3);
}

TEST(SlotLayoutTest, FlagsNameSlots) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(kSlots, {.ignore = {"1-2"}}));
  EXPECT_THAT(parsed.train[0].features, SizeIs(2));
  ASSERT_OK_AND_ASSIGN(const Parsed moved, ParseText("show:1 click:0 a:5\n", {.label = "click"}));
  EXPECT_THAT(LabelsOf(moved.train), ElementsAre(0));
}

TEST(SlotLayoutTest, ASlotThatOnlyTheTestFileHasStaysWithinTheFields) {
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(kSlots, {}, "click:1 99:5\n"));
  ASSERT_THAT(parsed.test[0].features, SizeIs(1));
  EXPECT_LT(parsed.test[0].features[0].field, parsed.layout.schema.fields);
}

TEST(SlotLayoutTest, ALateSlotGetsItsRoleAndALineToPredictNeedsNoLabel) {
  std::string text;
  for (int i = 0; i < 2000; ++i) text += "user:5 label:0\n";
  const Parsed parsed = Must(ParseText(text + "user:6 label:1 price:nan price:2.5\n", {.predicts = true}, "user:5\n"));
  EXPECT_EQ(parsed.layout.description, R"(paddle_slots; label "label"; categories "user"; numeric "price")");
  EXPECT_THAT(parsed.train.back().features, SizeIs(2));
  EXPECT_FALSE(parsed.layout.test->labeled);
  EXPECT_EQ(parsed.test[0].features, parsed.train[0].features);
}

TEST(SlotLayoutTest, RefusesMalformedLines) {
  const std::pair<const char*, const char*> cases[] = {
      {"1:5", "the label's slot \"click\" appears 0 times"},
      {"click:1 click:0", "the label's slot \"click\" appears 2 times"},
      {"click:1 1:", "\"1:\" is not slot:value"},
      {"click:1 1:abc", "\"abc\" in slot \"1\" is not an unsigned 64-bit id"},
      {"click:1 dense_feature:inf", "\"inf\" in slot \"dense_feature\" is not a finite number"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_ERROR(ParseText(absl::StrCat(kSlots, line)), kInvalidArgument, absl::StrCat("line 3: ", cause));
  }
}

TEST(SlotLayoutTest, FeatureSignsNeedTheirFormatNamed) {
  const std::string text = "0:1 18446744073709551615:3 7:4\n1:1 18446744073709551614:3 7:4\n";
  EXPECT_ERROR(ParseText(text), kInvalidArgument, "--format paddle_signs");
  ASSERT_OK_AND_ASSIGN(const Parsed parsed, ParseText(text, {.format = Format::kPaddleSigns}));
  ASSERT_THAT(LabelsOf(parsed.train), ElementsAre(0, 1));
  EXPECT_NE(parsed.train[0].features[0].id, parsed.train[1].features[0].id);
  EXPECT_EQ(parsed.train[0].features[1], parsed.train[1].features[1]);
}

}  // namespace
}  // namespace emberps::train
