#pragma once

#include <google/protobuf/message.h>

#include <random>
#include <string>

namespace emberps::fuzz {

// One of libFuzzer's own mutations.
void MutateBytes(std::string& bytes);

// Changes, adds or removes one field, at any depth.
void MutateMessage(google::protobuf::Message& message, std::minstd_rand& random);

}  // namespace emberps::fuzz
