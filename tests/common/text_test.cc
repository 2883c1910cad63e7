#include "common/text.h"

#include <google/protobuf/wrappers.pb.h>
#include <gtest/gtest.h>

#include <random>

namespace emberps {
namespace {

TEST(IsUtf8Test, KnowsTheEdgesOfUnicode) {
  for (const char* text : {"", "a", "\xc2\x80", "\xed\x9f\xbf", "\xee\x80\x80", "\xef\xbf\xbf", "\xf4\x8f\xbf\xbf"}) {
    EXPECT_TRUE(IsUtf8(text)) << absl::CHexEscape(text);
  }
  EXPECT_TRUE(IsUtf8({"a\0b", 3}));
  // Stray, cut, overlong, a surrogate, past the last code point, and five bytes long.
  for (const char* text :
       {"\x80", "a\xe2\x82", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"}) {
    EXPECT_FALSE(IsUtf8(text)) << absl::CHexEscape(text);
  }
}

TEST(IsUtf8Test, AgreesWithProtobuf) {
  constexpr absl::string_view kBytes = "a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5";
  std::mt19937 random(1);
  // Protobuf logs each refusal.
  testing::internal::CaptureStderr();
  for (int round = 0; round < 20'000; ++round) {
    std::string text(1 + random() % 4, '\0');
    for (char& byte : text) byte = kBytes[random() % kBytes.size()];
    const std::string message = std::string{'\n', static_cast<char>(text.size())} + text;
    EXPECT_EQ(IsUtf8(text), google::protobuf::StringValue().ParseFromString(message)) << absl::CHexEscape(text);
  }
  testing::internal::GetCapturedStderr();
}

}  // namespace
}  // namespace emberps
