// Which column is the label, and what its values mean.
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/tools/ps_train/samples.h"

namespace emberps::train {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(LabelsTest, AnyTwoClassesAreOrderedUnlessOneIsNamed) {
  for (const char* text : {"y,a\nbad,1\nGood,2\nBAD,2\n", "bad,ann\ngood,bob\nbad,cy\n", "1 1:1\n2 2:1\n1.0 2:1\n",
                           "bad 1:1\ngood 2:1\nbad 2:1\n", "9,a\n10,b\n9,c\n", "y,a\nclick,1\nnone,2\nclick,3\n",
                           "y,a\n+,1\n-,2\n+,3\n", "y:2 a:1\ny:4 a:2\ny:2 a:2\n"}) {
    const Parsed parsed = Must(ParseText(text));
    EXPECT_THAT(LabelsOf(parsed.train), ElementsAre(0, 1, 0)) << text;
    EXPECT_THAT(parsed.layout.description, HasSubstr("the --positive class is"));
    EXPECT_THAT(LabelsOf(Must(ParseText(text, {.positive = parsed.layout.schema.classes.negative})).train),
                ElementsAre(1, 0, 1));
  }
}

TEST(LabelsTest, AThirdClassIsNeverTakenForOneOfTwo) {
  const std::string two = "y,a\nlow,1\nhigh,2\n";
  EXPECT_THAT(LabelsOf(Must(ParseText(two, {}, "y,a\nlow,1\n")).test), ElementsAre(1));
  EXPECT_ERROR(ParseText(two, {}, "y,a\nlow,1\nhgih,2\n"), kInvalidArgument, R"("hgih" is neither "high" nor "low")");
  EXPECT_ERROR(ParseText(two + "mid,3\n"), kInvalidArgument, R"(two classes: there are "high", "low", "mid")");
  EXPECT_ERROR(ParseText(two + "mid,3\n", {.positive = "high"}), kInvalidArgument, R"(include "high", "low", "mid")");
  EXPECT_ERROR(ParseText(two, {.positive = "hihg"}), kInvalidArgument, "must be one of two classes");
  EXPECT_ERROR(ParseText(two + ",3\n"), kInvalidArgument, "line 4");
}

TEST(LabelsTest, AColumnWithALabelsNameWinsOnlyOverOneThatCannotBeTheLabel) {
  const std::pair<const char*, const char*> cases[] = {
      {"userId,item,rating\n1,2,3\n2,2,4\n3,2,5\n", "rating"}, {",a,Target\n0,x,1\n1,y,0\n", "Target"},
      {"age,job,y\n30,x,yes\n41,y,no\n52,y,no\n", "y"},        {"sex,job,label\nm,x,1\nf,y,1\n", "label"},
      {"bought,job,label\n1,x,1\n0,y,1\n", "bought"},          {"paid,user,rating\n1,2,3\n0,2,4\n0,2,5\n", "paid"},
      {"click,user,label\n1,2,x\n0,2,y\n", "click"},
  };
  for (const auto& [text, label] : cases) {
    EXPECT_THAT(Must(ParseText(text)).layout.description, HasSubstr(absl::StrCat("label \"", label, "\"")));
  }
  EXPECT_THAT(Must(ParseText(cases[4].first)).layout.warnings, ElementsAre(HasSubstr("\"label\" is a feature")));
  EXPECT_ERROR(ParseText("sex,job,churn\n1,x,0\n2,y,1\n"), kInvalidArgument, "the last hold two classes; --label");
  EXPECT_EQ(Must(ParseText(cases[0].first)).layout.schema.loss, Loss::kSquared);
  EXPECT_ERROR(ParseText("user_id,stars\n1,2\n2,5\n", {.loss = Loss::kSquared}), kInvalidArgument, "--label picks");
}

TEST(LabelsTest, TheFirstAdviceIsTheLikelyOne) {
  std::string ids;
  for (int i = 0; i < 50; ++i) absl::StrAppend(&ids, 100 + i, ",", i % 2, "\n");
  EXPECT_ERROR(ParseText(ids), kInvalidArgument, "classes; --label picks the column; --loss squared");
  EXPECT_ERROR(ParseText(ids, {.label = "0"}), kInvalidArgument, "classes; --loss squared");
  EXPECT_ERROR(ParseText("2.5,a\n3.5,b\n9,c\n"), kInvalidArgument, "classes; --loss squared");
}

}  // namespace
}  // namespace emberps::train
