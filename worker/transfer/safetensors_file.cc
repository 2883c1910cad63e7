#include "worker/transfer/safetensors_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"
#include "worker/transfer/definition.h"
#include "worker/transfer/npy_header.h"

namespace emberps {
namespace {

using Tensor = SafetensorsHeader::Tensor;

constexpr std::array kTensorNames = {"ids", "weights", "shows", "clicks"};
constexpr const char* kVersionKey = "emberps.version";
constexpr const char* kDefinitionKey = "emberps.definition";

template <class T>
absl::string_view BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T>
T LoadAs(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

float LoadHalf(const char* bytes) {
  const auto bits = LoadAs<uint16_t>(bytes);
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? std::numeric_limits<float>::infinity()
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

template <class T>
struct Dtype {
  const char* name;
  size_t bytes;
  T (*load)(const char*);
};

constexpr std::array<Dtype<uint64_t>, 3> kIdTypes = {{
    {"I64", 8, &LoadAs<uint64_t>},
    {"U64", 8, &LoadAs<uint64_t>},
    {"I32", 4, [](const char* bytes) { return static_cast<uint64_t>(LoadAs<int32_t>(bytes)); }},
}};
constexpr std::array<Dtype<float>, 4> kFloatTypes = {{
    {"F32", 4, &LoadAs<float>},
    {"F16", 2, &LoadHalf},
    {"BF16", 2, [](const char* bytes) { return std::bit_cast<float>(uint32_t{LoadAs<uint16_t>(bytes)} << 16); }},
    {"F64", 8, [](const char* bytes) { return static_cast<float>(LoadAs<double>(bytes)); }},
}};

absl::StatusOr<Tensor> FindTensor(const SafetensorsHeader& header, const std::string& name, size_t rank) {
  const auto found = header.tensors.find(name);
  if (found != header.tensors.end() && found->second.shape.size() == rank) return found->second;
  const std::string all = absl::StrJoin(header.tensors, ", ", [](std::string* out, const auto& each) {
    absl::StrAppend(out, each.first, " [", absl::StrJoin(each.second.shape, ", "), "]");
  });
  return absl::InvalidArgumentError(absl::StrCat("it needs a tensor \"", name, "\" of shape ",
                                                 rank == 1 ? "[rows]" : "[rows, dim]", ", but holds ", Quoted(all)));
}

// A tensor that has been checked to hold `width` values for each row.
template <class T>
class Column {
 public:
  static absl::StatusOr<Column> Open(const SafetensorsHeader& header, const std::string& name, size_t rank,
                                     uint64_t rows, std::span<const Dtype<T>> types) {
    EMBER_ASSIGN_OR_RETURN(const Tensor tensor, FindTensor(header, name, rank));
    const auto invalid = [&](const auto&... parts) {
      return absl::InvalidArgumentError(absl::StrCat("tensor \"", name, "\" ", parts...));
    };
    const auto type = std::ranges::find(types, tensor.dtype, &Dtype<T>::name);
    if (type == types.end()) {
      const auto name_of = [](std::string* out, const Dtype<T>& each) { out->append(each.name); };
      return invalid("is of type ", Quoted(tensor.dtype), ", but must be one of ", absl::StrJoin(types, ", ", name_of));
    }
    if (tensor.shape[0] != rows) return invalid("has ", tensor.shape[0], " rows, but there are ", rows, " ids");
    const uint64_t row_bytes = (rank == 1 ? 1 : tensor.shape[1]) * type->bytes;
    const uint64_t bytes = tensor.end - tensor.begin;
    if (bytes % row_bytes != 0 || bytes / row_bytes != rows) return invalid("does not have the size of its shape");
    return Column(*type, header.bytes + tensor.begin, row_bytes);
  }

  absl::Status Read(std::istream& file, uint64_t first, size_t rows, std::vector<T>& values) const {
    std::string bytes(rows * row_bytes_, '\0');
    if (!file.seekg(static_cast<std::streamoff>(start_ + first * row_bytes_)).read(bytes.data(), std::ssize(bytes))) {
      return absl::InvalidArgumentError(absl::StrCat("it cannot be read from row ", first, " on"));
    }
    values.resize(bytes.size() / type_.bytes);
    for (size_t i = 0; i < values.size(); ++i) values[i] = type_.load(&bytes[i * type_.bytes]);
    return absl::OkStatus();
  }

 private:
  Column(Dtype<T> type, uint64_t start, uint64_t row_bytes) : type_(type), start_(start), row_bytes_(row_bytes) {}

  Dtype<T> type_;
  uint64_t start_;
  uint64_t row_bytes_;
};

absl::StatusOr<std::optional<SparseSpec>> RecordedDefinition(const SafetensorsHeader& header) {
  if (header.metadata.contains(kVersionKey)) EMBER_RETURN_IF_ERROR(CheckFileVersion(header.metadata.at(kVersionKey)));
  if (!header.metadata.contains(kDefinitionKey)) return std::nullopt;
  EMBER_ASSIGN_OR_RETURN(SparseSpec spec, DefinitionFromJson(header.metadata.at(kDefinitionKey)));
  return spec;
}

// The tensors of a file whose header has been checked.
struct Contents {
  SparseSpec spec;
  uint64_t rows;
  // Absent if the rows are numbered.
  std::optional<Column<uint64_t>> ids;
  // The weights, then the shows and the clicks if the file has them.
  std::vector<Column<float>> floats;

  static absl::StatusOr<Contents> Open(const SafetensorsHeader& header, bool numbered,
                                       const std::optional<SparseSpec>& table) {
    if (numbered && header.tensors.contains("ids")) return BadInput("it has ids, which --ids rows would discard");
    if (!numbered && header.tensors.contains("weights") && !header.tensors.contains("ids")) {
      return BadInput("it has no tensor \"ids\"; give --ids rows if the ids are the rows' numbers from 0");
    }
    EMBER_ASSIGN_OR_RETURN(const Tensor first,
                           numbered ? FindTensor(header, "weights", 2) : FindTensor(header, "ids", 1));
    EMBER_ASSIGN_OR_RETURN(const Tensor weights, FindTensor(header, "weights", 2));
    EMBER_ASSIGN_OR_RETURN(const std::optional<SparseSpec> recorded, RecordedDefinition(header));
    EMBER_ASSIGN_OR_RETURN(const SparseSpec spec, ChooseDefinition(table, recorded, weights.shape[1]));
    const uint64_t rows = first.shape[0];
    Contents contents{spec, rows};
    if (!numbered) {
      EMBER_ASSIGN_OR_RETURN(contents.ids, Column<uint64_t>::Open(header, "ids", 1, rows, kIdTypes));
    }
    const bool counts = header.tensors.contains("shows") || header.tensors.contains("clicks");
    for (size_t i = 1; i < (counts ? 4 : 2); ++i) {
      EMBER_ASSIGN_OR_RETURN(const auto column,
                             Column<float>::Open(header, kTensorNames[i], i == 1 ? 2 : 1, rows, kFloatTypes));
      contents.floats.push_back(column);
    }
    return contents;
  }

  absl::Status Read(std::istream& file, uint64_t first, size_t count, RowBatch& batch) const {
    batch.ids.resize(count);
    std::iota(batch.ids.begin(), batch.ids.end(), first);
    if (ids) EMBER_RETURN_IF_ERROR(ids->Read(file, first, count, batch.ids));
    const std::array targets = {&batch.rows, &batch.shows, &batch.clicks};
    for (size_t i = 0; i < floats.size(); ++i) {
      std::vector<float>& values = *targets[i];
      EMBER_RETURN_IF_ERROR(floats[i].Read(file, first, count, values));
      for (size_t k = 0; k < values.size(); ++k) {
        const absl::Status status = i == 0 ? CheckWeight(values[k], spec.value_type) : CheckCount("a count", values[k]);
        if (!status.ok()) return WithContext(status, absl::StrCat("row ", first + k / (values.size() / count)));
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(const std::string& path, const SparseSpec& spec) {
  if (absl::EndsWithIgnoreCase(path, ".gz"))
    return absl::InvalidArgumentError("safetensors cannot be gzipped, as in " + Quoted(path));
  SafetensorsWriter writer;
  writer.dim_ = spec.dim;
  writer.header_.metadata[kVersionKey] = std::string(kFileVersion);
  EMBER_ASSIGN_OR_RETURN(writer.header_.metadata[kDefinitionKey], DefinitionToJson(spec));
  writer.files_.resize(KeepsCounts(spec) ? 4 : 2);
  for (std::unique_ptr<OutputFile>& file : writer.files_) {
    EMBER_ASSIGN_OR_RETURN(file, OutputFile::Create(path));
  }
  constexpr uint64_t kMostRows = uint64_t{1} << 48;
  constexpr size_t kAlignment = 64;
  EMBER_ASSIGN_OR_RETURN(const std::string longest, writer.HeaderFor(kMostRows));
  writer.header_.bytes = (longest.size() / kAlignment + 1) * kAlignment;
  EMBER_RETURN_IF_ERROR(writer.files_.front()->Append(std::string(writer.header_.bytes, '\0')));
  return writer;
}

absl::Status SafetensorsWriter::Write(const RowBatch& batch) {
  const std::array tensors = {BytesOf(batch.ids), BytesOf(batch.rows), BytesOf(batch.shows), BytesOf(batch.clicks)};
  for (size_t i = 0; i < files_.size(); ++i) EMBER_RETURN_IF_ERROR(files_[i]->Append(tensors[i]));
  rows_ += batch.ids.size();
  return absl::OkStatus();
}

absl::Status SafetensorsWriter::Finish() {
  OutputFile& whole = *files_.front();
  for (size_t i = 1; i < files_.size(); ++i) EMBER_RETURN_IF_ERROR(whole.Append(*files_[i]));
  EMBER_ASSIGN_OR_RETURN(const std::string header, HeaderFor(rows_));
  EMBER_RETURN_IF_ERROR(whole.Overwrite(0, header));
  return whole.Commit();
}

absl::StatusOr<std::string> SafetensorsWriter::HeaderFor(uint64_t rows) {
  uint64_t end = 0;
  for (size_t i = 0; i < files_.size(); ++i) {
    Tensor tensor{.dtype = i == 0 ? "I64" : "F32", .shape = {rows}, .begin = end};
    if (i == 1) tensor.shape.push_back(dim_);
    tensor.end = end += rows * (i == 0 ? sizeof(int64_t) : sizeof(float)) * (i == 1 ? dim_ : 1);
    header_.tensors[kTensorNames[i]] = tensor;
  }
  return header_.Encode();
}

absl::StatusOr<SparseSpec> ReadSafetensors(const std::string& path, bool numbered,
                                           const std::optional<SparseSpec>& table, const RowHandler& on_rows) {
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!error && !file) error.assign(errno, std::generic_category());
  if (error) return absl::InvalidArgumentError(absl::StrCat("cannot read ", Quoted(path), ": ", error.message()));

  const auto header = LooksLikeNpy(path) ? ReadNpyHeader(file, bytes) : SafetensorsHeader::Read(file, bytes);
  const absl::StatusOr<Contents> contents = header.ok() ? Contents::Open(*header, numbered, table) : header.status();
  if (!contents.ok()) return WithContext(contents.status(), Quoted(path));
  RowBatch batch;
  for (uint64_t done = 0; done < contents->rows;) {
    const size_t count = std::min<uint64_t>(contents->rows - done, kFloatsPerBatch / (contents->spec.dim + 2));
    EMBER_RETURN_IF_ERROR(WithContext(contents->Read(file, done, count, batch), Quoted(path)));
    done += count;
    EMBER_RETURN_IF_ERROR(on_rows(batch, static_cast<double>(done) / static_cast<double>(contents->rows)));
  }
  return contents->spec;
}

}  // namespace emberps
