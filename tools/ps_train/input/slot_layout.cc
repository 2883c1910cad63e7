#include "tools/ps_train/input/slot_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/columns.h"
#include "tools/ps_train/input/labels.h"
#include "tools/ps_train/input/prescan.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

struct Pair {
  absl::string_view slot;
  absl::string_view value;
};

std::optional<Pair> SplitPair(absl::string_view token, Format format) {
  const size_t colon = std::ranges::find(token, ':') - token.begin();
  if (colon == 0 || colon + 1 >= token.size()) return std::nullopt;
  Pair pair = {token.substr(0, colon), token.substr(colon + 1)};
  if (format == Format::kPaddleSigns) {
    std::swap(pair.slot, pair.value);
    if (!ParseUnsigned(pair.slot)) return std::nullopt;
  }
  return pair;
}

// The slots that a prescan has met.
struct Slots {
  void Add(absl::string_view line, Format format) {
    for (absl::string_view token = TakeToken(line); !token.empty(); token = TakeToken(line)) {
      const std::optional<Pair> pair = SplitPair(token, format);
      if (!pair || (names.size() == kNoColumn && !numbers.contains(pair->slot))) continue;
      const auto [entry, is_new] = numbers.try_emplace(pair->slot, names.size());
      if (is_new) {
        names.emplace_back(pair->slot);
        profiles.emplace_back();
      }
      profiles[entry->second].Add(pair->value);
    }
  }

  std::vector<std::string> names;
  std::vector<ColumnProfile> profiles;
  absl::flat_hash_map<std::string, size_t> numbers;
};

class SlotParser {
 public:
  SlotParser(const Schema& schema, bool labeled)
      : format_(schema.format), labels_(schema), labeled_(labeled), fields_(schema.fields) {
    const auto& [names, roles] = schema.columns;
    for (size_t i = 0, field = 0; i < names.size(); ++i) {
      if (roles[i] == Role::kLabel) label_slot_ = names[i];
      numbers_[names[i]] = slots_.size();
      slots_.push_back(
          {names[i], roles[i], HashBytes(names[i]), static_cast<uint8_t>(field % kMaxFields), ColumnNumber(i)});
      if (IsFeature(roles[i])) ++field;
    }
  }

  absl::Status operator()(absl::string_view record, Sample& sample) {
    ++record_number_;
    size_t labels = 0;
    for (absl::string_view token = TakeToken(record); !token.empty(); token = TakeToken(record)) {
      const std::optional<Pair> pair = SplitPair(token, format_);
      if (!pair) {
        return absl::InvalidArgumentError(
            absl::StrCat(Quoted(token), " is not ", format_ == Format::kPaddleSigns ? "id:slot" : "slot:value"));
      }
      Slot& slot = Find(pair->slot);
      if (slot.role == Role::kLabel) {
        EMBER_ASSIGN_OR_RETURN(sample.label, labels_.Parse(pair->value));
        ++labels;
      } else if (slot.role != Role::kIgnored) {
        EMBER_RETURN_IF_ERROR(AddFeature(*pair, slot, sample));
      }
    }
    if (labels == 1 || !labeled_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the label's slot ", Quoted(label_slot_), " appears ", labels, " times, not once"));
  }

 private:
  struct Slot {
    std::string name;
    Role role = Role::kCategory;
    uint64_t scope = 0;
    uint8_t field = 0;
    uint16_t column = kNoColumn;
    // Each place in a numeric slot's list is a feature of its own.
    uint64_t last_record = 0;
    uint64_t next_place = 0;
  };

  Slot& Find(absl::string_view name) {
    // Lines nearly always list their slots in one order, so a guess spares the hashing.
    if (next_slot_ == slots_.size()) next_slot_ = 0;
    if (next_slot_ < slots_.size() && slots_[next_slot_].name == name) return slots_[next_slot_++];
    if (const auto known = numbers_.find(name); known != numbers_.end()) {
      next_slot_ = known->second + 1;
      return slots_[known->second];
    }
    const uint64_t scope = HashBytes(name);
    late_slot_ = {.scope = scope, .field = static_cast<uint8_t>(scope % fields_)};
    return late_slot_;
  }

  absl::Status AddFeature(const Pair& pair, Slot& slot, Sample& sample) const {
    if (slot.role == Role::kCategory) {
      const std::optional<uint64_t> id = ParseUnsigned(pair.value);
      if (!id) return NotA("an unsigned 64-bit id (--numeric names slots of measurements)", pair);
      sample.features.push_back({.id = FeatureId(slot.scope, *id), .field = slot.field, .column = slot.column});
      return absl::OkStatus();
    }
    if (std::exchange(slot.last_record, record_number_) != record_number_) slot.next_place = 0;
    const uint64_t id = FeatureId(slot.scope, slot.next_place++);
    const std::optional<float> value = ParseNumber(pair.value);
    if (!value) return IsMissing(pair.value) ? absl::OkStatus() : NotA("a finite number", pair);
    sample.features.push_back({id, *value, slot.field, /*numeric=*/true, slot.column});
    return absl::OkStatus();
  }

  static absl::Status NotA(absl::string_view expected, const Pair& pair) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(pair.value), " in slot ", Quoted(pair.slot), " is not ", expected));
  }

  Format format_;
  LabelParser labels_;
  bool labeled_;
  size_t fields_;
  std::string label_slot_;
  std::vector<Slot> slots_;
  absl::flat_hash_map<std::string, size_t> numbers_;
  size_t next_slot_ = 0;
  // Stands for a slot that the prescan did not meet.
  Slot late_slot_;
  uint64_t record_number_ = 0;
};

}  // namespace

absl::StatusOr<Layout> SlotLayout(Format format, const std::vector<DataFile>& files, const InputOptions& options) {
  Slots slots;
  EMBER_RETURN_IF_ERROR(PrescanLines(files, [&](absl::string_view line) { slots.Add(line, format); }));
  if (slots.names.empty())
    return absl::InvalidArgumentError(absl::StrCat(Quoted(files[0].path), " is not ", FormatName(format)));
  Schema schema = {.format = format, .columns = {.names = slots.names}};
  for (size_t i = 0; i < slots.names.size(); ++i) {
    const bool numeric =
        slots.names[i].starts_with("dense") || slots.profiles[i].measurements * 10 > slots.profiles[i].filled;
    schema.columns.roles.push_back(numeric && format == Format::kPaddleSlots ? Role::kNumeric : Role::kCategory);
  }
  EMBER_RETURN_IF_ERROR(WithContext(CompleteRoles(options, slots.profiles, schema).status(), Quoted(files[0].path)));
  return Layout{.train = LineInput(files, SlotParser(schema, /*labeled=*/true)), .schema = schema};
}

absl::StatusOr<Input> SlotInput(const Schema& schema, const std::vector<DataFile>& files,
                                const std::vector<Record>& head) {
  Slots slots;
  for (const Record& record : head) slots.Add(record.text, schema.format);
  const bool labeled = slots.names.empty() || slots.numbers.contains(schema.columns.names[schema.columns.label()]);
  return LineInput(files, SlotParser(schema, labeled), labeled);
}

}  // namespace emberps::train
