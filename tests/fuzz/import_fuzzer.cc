// The files that `ps_ctl import` reads. The rows that come out must be whole and finite.
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "tests/fuzz/fuzzer.h"
#include "worker/transfer/paddle_files.h"
#include "worker/transfer/safetensors_file.h"
#include "worker/transfer/text_file.h"

namespace emberps::fuzz {
namespace {

// A safetensors file is its header, which gets the right length, and the next piece. A Paddle part's kind is the digit
// of its rule.
enum Kind : char { kText = 'T', kHeader = 'H', kTensors = 'D', kNpy = 'N', kPaddle = '0' };

constexpr std::array kRules = {"naive", "adagrad", "std_adagrad", "adam", "shared_adam"};
constexpr size_t kDim = 2;

PaddleRule RuleOf(size_t number) { return Required(PaddleRule::Make(kRules[number], std::nullopt, 3)); }

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

template <typename Writer>
std::string Exported(const SparseSpec& spec) {
  const std::string path = FreshFolder() / "rows";
  Writer writer = Required(Writer::Create(path, spec));
  RowBatch batch{.ids = {7, UINT64_MAX}, .rows = {0.5, -1e-3, 100, 0}};
  if (spec.keep_counts) batch.shows = batch.clicks = {3, 0};
  Require(writer.Write(batch));
  Require(writer.Finish());
  return ReadBytes(path);
}

template <typename Read>
void ReadRows(Read read, const std::string& content) {
  const std::string path = FreshFolder() / "rows";
  WriteBytes(path, content);
  for (const auto& table : {std::optional<SparseSpec>(), std::optional(SparseSpec{.name = "t", .dim = kDim})}) {
    size_t rows = 0;
    size_t weights = 0;
    const absl::StatusOr<SparseSpec> spec = read(path, table, [&](const RowBatch& batch, double /*fraction*/) {
      Require(AllFinite(batch.rows) && AllFinite(batch.shows) && AllFinite(batch.clicks), "a value is not finite");
      rows += batch.ids.size();
      weights += batch.rows.size();
      return absl::OkStatus();
    });
    Require(!spec.ok() || weights == rows * spec->dim, "the rows do not fit their definition");
  }
}

auto TensorReader(bool numbered) {
  return [=](const std::string& path, const auto& table, const RowHandler& on_rows) {
    return ReadSafetensors(path, numbered, table, on_rows);
  };
}

void ReadPaddleRows(const PaddleRule& rule, const std::string& content) {
  const std::string path = FreshFolder() / "part-000-00000";
  WriteBytes(path, content);
  const PaddlePart embedx{kDim, rule};
  const Optimizer optimizer = rule.Definition(kDim).optimizer;
  const auto convert = [&](const PaddleRow& row, const LineReader& /*lines*/) {
    Require(AllFinite(row.embed) && AllFinite(row.embedx), "a value is not finite");
    if (row.embedx.empty()) return absl::OkStatus();
    Require(row.embedx.size() == embedx.floats(), "a row is not whole");
    std::vector<float> state;
    rule.ConvertState(row.embedx.subspan(kDim), optimizer, state);
    Require(AllFinite(state), "a converted state is not finite");
    return absl::OkStatus();
  };
  const PaddleLayout layout = DetectPaddleLayout({path}).value_or(PaddleLayout::kDouble);
  ReadPaddlePart(path, {1, rule}, embedx, convert, layout).IgnoreError();
}

}  // namespace

std::vector<Input> Seeds() {
  std::vector<Input> seeds = {
      {{kText, "1 0.5 2\n-1 3e4 0\n"}},
      {{kText, ",item_id,0,1\n0,501.0,0.5,2\n"}},
      {{kText, "2 2\nNew York 0.5 2\n# 1 2\n"}},
      {{kNpy, "\x93NUMPY\1\1..{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }\n12345678"}}};
  for (const bool keep_counts : {false, true}) {
    const SparseSpec spec{.name = "t", .dim = kDim, .optimizer = Adam{}, .keep_counts = keep_counts};
    seeds.push_back({{kText, Exported<TextWriter>(spec)}});
    const std::string file = Exported<SafetensorsWriter>(spec);
    uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    const std::string header = file.substr(sizeof length, length);
    seeds.push_back(
        {{kHeader, header.substr(0, header.rfind('}') + 1)}, {kTensors, file.substr(sizeof length + length)}});
  }
  for (size_t rule = 0; rule < kRules.size(); ++rule) {
    const auto row = [&](size_t floats) {
      std::string line = "18446744073709551615 1 0.5 20 3";
      for (size_t i = 0; i < floats; ++i) line += " 0.5";
      return line + "\n";
    };
    const size_t embed = PaddlePart{1, RuleOf(rule)}.floats();
    seeds.push_back(
        {{static_cast<char>(kPaddle + rule), row(embed) + row(embed + PaddlePart{kDim, RuleOf(rule)}.floats())}});
  }
  return seeds;
}

const google::protobuf::Message* MessageOf(char /*kind*/) { return nullptr; }

void Run(const Input& input) {
  if (input.empty()) return;
  const auto& [kind, bytes] = input.front();
  if (const auto rule = static_cast<size_t>(kind - kPaddle); rule < kRules.size()) {
    ReadPaddleRows(RuleOf(rule), bytes);
  } else if (kind == kText) {
    for (const TransferOptions& options :
         {TransferOptions(), {.ids = IdKind::kRows}, {.id_column = "1", .header = true}}) {
      ReadRows(
          [&](const std::string& path, const auto& table, const RowHandler& on_rows) -> absl::StatusOr<SparseSpec> {
            EMBER_ASSIGN_OR_RETURN(const TextLayout layout, DetectTextLayout(path, options));
            return ReadText(path, layout, table, on_rows);
          },
          bytes);
    }
  } else if (kind == kHeader) {
    const uint64_t length = bytes.size();
    ReadRows(TensorReader(/*numbered=*/false),
             absl::StrCat(absl::string_view(reinterpret_cast<const char*>(&length), sizeof length), bytes,
                          input.size() > 1 ? input[1].bytes : ""));
  } else {
    ReadRows(TensorReader(/*numbered=*/kind == kNpy), bytes);
  }
}

}  // namespace emberps::fuzz
