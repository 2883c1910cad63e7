#include "tools/ps_train/input/slot_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/columns.h"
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

// The slots of the first lines, in order of appearance.
Columns FindSlots(const std::vector<Record>& head, Format format) {
  struct Tally {
    size_t values = 0;
    size_t measurements = 0;
  };
  Columns slots;
  absl::flat_hash_map<std::string, Tally> tallies;
  for (const Record& record : head) {
    absl::string_view rest = record.text;
    for (absl::string_view token = TakeToken(rest); !token.empty(); token = TakeToken(rest)) {
      const std::optional<Pair> pair = SplitPair(token, format);
      if (!pair) continue;
      Tally& tally = tallies[pair->slot];
      if (tally.values++ == 0) slots.names.emplace_back(pair->slot);
      if (!ParseUnsigned(pair->value) && pair->value.find_first_of(".-") != absl::string_view::npos) {
        ++tally.measurements;
      }
    }
  }
  for (const std::string& name : slots.names) {
    const Tally& tally = tallies[name];
    const bool numeric = absl::StartsWith(name, "dense") || tally.measurements * 10 > tally.values;
    slots.roles.push_back(numeric && format == Format::kPaddleSlots ? Role::kNumeric : Role::kCategory);
  }
  return slots;
}

class SlotParser {
 public:
  SlotParser(Format format, const Columns& columns, Loss loss) : format_(format), labels_(loss) {
    for (size_t i = 0; i < columns.names.size(); ++i) {
      const Role role = columns.roles[i];
      if (role == Role::kLabel) label_slot_ = columns.names[i];
      numbers_[columns.names[i]] = slots_.size();
      slots_.push_back(
          {columns.names[i], role, HashBytes(columns.names[i]), static_cast<uint16_t>(fields_ % kMaxFields)});
      if (role == Role::kCategory || role == Role::kNumeric) ++fields_;
    }
    fields_ = std::min(fields_, kMaxFields);
  }

  size_t fields() const { return fields_; }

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
    if (labels == 1) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the label's slot ", Quoted(label_slot_), " appears ", labels, " times, not once"));
  }

 private:
  struct Slot {
    std::string name;
    Role role = Role::kCategory;
    uint64_t scope = 0;
    uint16_t field = 0;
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
    late_slot_ = {.scope = scope, .field = static_cast<uint16_t>(scope % fields_)};
    return late_slot_;
  }

  absl::Status AddFeature(const Pair& pair, Slot& slot, Sample& sample) const {
    if (slot.role == Role::kCategory) {
      const std::optional<uint64_t> id = ParseUnsigned(pair.value);
      if (!id) return NotA("an unsigned 64-bit id (--numeric names slots of measurements)", pair);
      sample.features.push_back({.id = FeatureId(slot.scope, *id), .field = slot.field});
      return absl::OkStatus();
    }
    const std::optional<float> value = ParseNumber(pair.value);
    if (!value) return NotA("a finite number", pair);
    if (std::exchange(slot.last_record, record_number_) != record_number_) slot.next_place = 0;
    sample.features.push_back({FeatureId(slot.scope, slot.next_place++), *value, slot.field, /*numeric=*/true});
    return absl::OkStatus();
  }

  static absl::Status NotA(absl::string_view expected, const Pair& pair) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(pair.value), " in slot ", Quoted(pair.slot), " is not ", expected));
  }

  Format format_;
  LabelParser labels_;
  std::string label_slot_;
  std::vector<Slot> slots_;
  absl::flat_hash_map<std::string, size_t> numbers_;
  size_t next_slot_ = 0;
  // Stands for a slot that the first lines lack.
  Slot late_slot_;
  size_t fields_ = 0;
  uint64_t record_number_ = 0;
};

}  // namespace

absl::StatusOr<Layout> SlotLayout(Format format, const InputOptions& options) {
  const RecordFile file = {.path = options.train};
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead(file));
  Columns slots = FindSlots(head, format);
  if (slots.names.empty()) {
    return AtLine(absl::InvalidArgumentError(absl::StrCat("this is not ", FormatName(format))), file.path,
                  head[0].line);
  }
  EMBER_RETURN_IF_ERROR(WithContext(ApplyColumnFlags(options, /*by_position=*/false, slots), Quoted(file.path)));
  const Loss loss = options.loss.value_or(Loss::kLogistic);
  const SlotParser parser(format, slots, loss);
  return Layout{.train = {file, parser},
                .schema = {.format = format, .loss = loss, .fields = parser.fields(), .columns = slots},
                .description = absl::StrCat(FormatName(format), "; ", Describe(slots))};
}

Parser SlotParserOf(const Schema& schema) { return SlotParser(schema.format, schema.columns, schema.loss); }

}  // namespace emberps::train
