#include "common/serialized_message.h"

#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_join.h"
#include "common/hashing.h"
#include "emberps_v1/stored.pb.h"

namespace emberps {
namespace {

TEST(SerializedMessageTest, ItsPiecesAreTheOrdinaryEncodingAndPointToTheLargeFields) {
  constexpr size_t kLarge = SerializedMessage::kLargeFieldBytes;
  constexpr std::array<size_t, 9> kSizes = {0, 1, 127, 128, 255, 300, kLarge - 1, kLarge, 5 * kLarge + 3};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    v1::Record record;
    record.set_time(random());
    if (round % 2 == 0) record.mutable_job()->set_name("after the rows");
    std::vector<const void*> large;
    for (size_t blocks = random() % 5; blocks > 0; --blocks) {
      v1::RowBlock& block = *record.mutable_request()->mutable_rows()->add_blocks();
      block.mutable_table()->set_name(std::string(random() % 256, 't'));
      for (std::string* field : {block.mutable_ids(), block.mutable_values(), block.mutable_idle_s()}) {
        field->resize(kSizes[random() % kSizes.size()]);
        std::ranges::generate(*field, [&] { return static_cast<char>(random()); });
        if (field->size() >= kLarge) large.push_back(field->data());
      }
    }
    const SerializedMessage serialized(record);
    const std::span<const absl::string_view> pieces = serialized.pieces();
    ASSERT_TRUE(absl::StrJoin(pieces, "") == record.SerializeAsString()) << round;
    EXPECT_EQ(HashPieces(pieces), HashBytes(record.SerializeAsString()));
    std::vector<const void*> aliased;
    for (size_t i = 1; i < pieces.size(); i += 2) aliased.push_back(pieces[i].data());
    EXPECT_EQ(aliased, large);
  }
}

}  // namespace
}  // namespace emberps
