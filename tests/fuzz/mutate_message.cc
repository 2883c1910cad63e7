#include "tests/fuzz/mutate_message.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/unknown_field_set.h>

#include <array>
#include <bit>
#include <limits>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace emberps::fuzz {
namespace {

using google::protobuf::FieldDescriptor;

uint64_t AnyNumber(std::minstd_rand& random) {
  if (random() % 2 == 0) return random() % 9;
  // Beside a power of two, or 2^64.
  return (uint64_t{2} << random() % 64) + random() % 3 - 1;
}

double AnyDouble(std::minstd_rand& random) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kValues = {
      0.0, 0.5, 1.0, 3.0, 1e-300, 1e-40, 1e38, 1e300, Limits::infinity(), Limits::quiet_NaN()};
  return kValues[random() % kValues.size()] * (random() % 4 == 0 ? -1 : 1);
}

// By way of the wire format, where a value replaces a single one and joins repeated ones, and an enum may be unknown.
void MergeNumber(google::protobuf::Message& message, const FieldDescriptor& field, std::minstd_rand& random) {
  google::protobuf::UnknownFieldSet value;
  if (field.type() == FieldDescriptor::TYPE_DOUBLE) {
    value.AddFixed64(field.number(), std::bit_cast<uint64_t>(AnyDouble(random)));
  } else if (field.type() == FieldDescriptor::TYPE_FIXED64) {
    value.AddFixed64(field.number(), AnyNumber(random));
  } else {
    value.AddVarint(field.number(), AnyNumber(random));
  }
  std::string bytes;
  value.SerializeToString(&bytes);
  message.MergeFromString(bytes);
}

}  // namespace

void MutateBytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(2 * size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

void MutateMessage(google::protobuf::Message& message, std::minstd_rand& random) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const google::protobuf::Reflection& access = *message.GetReflection();
  if (type.field_count() == 0) return;
  std::vector<const FieldDescriptor*> present;
  access.ListFields(message, &present);
  const FieldDescriptor* field = !present.empty() && random() % 4 != 0 ? present[random() % present.size()]
                                                                       : type.field(random() % type.field_count());
  const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
  if (random() % 16 == 0) {
    count > 0 ? access.RemoveLast(&message, field) : access.ClearField(&message, field);
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
    if (!field->is_repeated()) return MutateMessage(*access.MutableMessage(&message, field), random);
    if (count == 0) return MutateMessage(*access.AddMessage(&message, field), random);
    google::protobuf::Message& element = *access.MutableRepeatedMessage(&message, field, random() % count);
    random() % 8 == 0 ? access.AddMessage(&message, field)->CopyFrom(element) : MutateMessage(element, random);
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING && !field->is_repeated()) {
    std::string bytes = access.GetString(message, field);
    const size_t size = bytes.size();
    MutateBytes(bytes);
    // A packed array of another length gets no further than the first check.
    if (size > 0 && random() % 2 == 0) bytes.resize(size);
    access.SetString(&message, field, std::move(bytes));
  } else {
    MergeNumber(message, *field, random);
  }
}

}  // namespace emberps::fuzz
