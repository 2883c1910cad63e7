#include "tools/ps_train/description.h"

#include "absl/strings/str_replace.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::train {
namespace {

Description AwkwardDescription() {
  const std::vector<Feature> features = {
      {1, 1e-40F, 0, true}, {1, 0.1F, 0, true}, {1, 3e38F, 0, true}, {~uint64_t{0}, 0.3F}};
  const Columns columns = {{"a \"b\"\n\\", "", "y"}, {Role::kNumeric, Role::kIgnored, Role::kLabel}};
  return {{.model = "deepfm", .shape = {.dim = 3, .fields = 1, .hidden = {4, 2}}, .factor_scale = 0.1F},
          {Loss::kSquared, 0.1 + 0.2, 1e-300},
          Encoder(features, 27),
          Schema{Format::kAvazu, Loss::kSquared, 1, columns, columns.names, {"no \"way\"", "yes"}, true}};
}

TEST(DescriptionTest, ComesBackExactly) {
  const Description original = AwkwardDescription();
  const Description parsed = Must(ParseDescription(ToText(original)));
  EXPECT_EQ(ToText(parsed), ToText(original));
  EXPECT_EQ(parsed.objective.offset, original.objective.offset);
  EXPECT_EQ(parsed.schema->header, original.schema->header);
  EXPECT_EQ(parsed.schema->classes, original.schema->classes);
  EXPECT_EQ(parsed.encoder.Standardize({1, 0.1F}), original.encoder.Standardize({1, 0.1F}));
  for (const Feature& feature :
       {Feature{1, 1e-40F, 0, true}, Feature{1, 0.1F, 0, true}, Feature{~uint64_t{0}}, Feature{9}}) {
    EXPECT_EQ(parsed.encoder.Encode(feature).id, original.encoder.Encode(feature).id);
    EXPECT_EQ(parsed.encoder.Encode(feature).value, original.encoder.Encode(feature).value);
  }
}

TEST(DescriptionTest, Version1EncodesAsItDid) {
  const Description parsed = Must(ParseDescription(
      "ps_train model 1\nfm 8 1 0.5 0\nlogistic -1 1\n1 0 1\n7 2 0.5 2\ncsv 2 0\nlabel \"0\"\nnumeric \"1\"\nend\n"));
  for (const Description& each : {parsed, Must(ParseDescription(ToText(parsed)))}) {
    EXPECT_EQ(each.encoder.Encode({7, 1, 0, true}).id, FeatureId(7, 1));
    EXPECT_EQ(each.encoder.Encode({7, 1, 0, true}).value, 1);
    EXPECT_EQ(each.encoder.Encode({8, 99, 0, true}).id, FeatureId(8, 0));
    EXPECT_EQ(each.encoder.Standardize({7, 1, 0, true}), 0);
  }
}

TEST(DescriptionTest, RefusesOtherVersionsAndDamage) {
  const std::string text = ToText(AwkwardDescription());
  EXPECT_ERROR(ParseDescription(absl::StrReplaceAll(text, {{"model 2", "model 3"}})), kFailedPrecondition, "model 3");
  EXPECT_ERROR(ParseDescription(absl::StrReplaceAll(text, {{"ignored", "category"}})), kDataLoss, "damaged");
  for (size_t size = 0; size + 1 < text.size(); ++size)
    EXPECT_FALSE(ParseDescription(text.substr(0, size)).ok()) << size;
}

}  // namespace
}  // namespace emberps::train
