#include "tools/ps_train/description.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/side_worker.h"

namespace emberps::train {
namespace {

constexpr const char* kTable = "ps_train.model";
constexpr const char* kFirstVersionLine = "ps_train model 1";
// Version 1 lacks the encoder's linear terms, the classes, and whether samples have weights.
constexpr const char* kVersionLine = "ps_train model 2";
// In the order of Role.
constexpr std::array<absl::string_view, 5> kRoleNames = {"category", "numeric", "label", "ignored", "tokens"};

void WriteSchema(const Schema& schema, std::ostream& out) {
  const Columns& columns = schema.columns;
  out << FormatName(schema.format) << ' ' << columns.names.size() << ' ' << schema.header.size() << '\n';
  for (size_t i = 0; i < columns.names.size(); ++i) {
    out << kRoleNames[static_cast<size_t>(columns.roles[i])] << ' ' << std::quoted(columns.names[i]) << '\n';
  }
  for (const std::string& name : schema.header) out << std::quoted(name) << '\n';
  out << std::quoted(schema.classes.negative) << ' ' << std::quoted(schema.classes.positive) << ' ' << schema.weighted
      << '\n';
}

// False if it is malformed.
bool ReadSchema(const std::string& format_name, std::istream& in, int version, Schema& schema) {
  const absl::StatusOr<Format> format = ParseFormat(format_name);
  if (!format.ok()) return false;
  schema.format = *format;
  std::vector<Role>& roles = schema.columns.roles;
  size_t columns = 0;
  size_t named = 0;
  in >> columns >> named;
  for (std::string role, name; roles.size() < columns && in >> role >> std::quoted(name);) {
    const auto* found = std::ranges::find(kRoleNames, role);
    if (found == kRoleNames.end()) return false;
    roles.push_back(static_cast<Role>(found - kRoleNames.begin()));
    schema.columns.names.push_back(name);
  }
  while (schema.header.size() < named && in) in >> std::quoted(schema.header.emplace_back());
  if (version >= 2)
    in >> std::quoted(schema.classes.negative) >> std::quoted(schema.classes.positive) >> schema.weighted;
  if (schema.format == Format::kLibFm || schema.format == Format::kLibFfm) return true;
  const auto features = std::ranges::count_if(roles, IsFeature);
  return (named == 0 || named == columns) && std::ranges::count(roles, Role::kLabel) == 1 &&
         std::min<size_t>(features, kMaxFields) == schema.fields;
}

bool InRange(const ModelShape& shape) {
  return shape.dim < kMaxDim && shape.fields >= 1 && shape.fields <= kMaxFields &&
         std::ranges::all_of(shape.hidden, [&](size_t width) { return shape.dim > 0 && width >= 1 && width <= 8192; });
}

}  // namespace

std::string ToText(const Description& description) {
  const Settings& settings = description.settings;
  const Objective& objective = description.objective;
  std::ostringstream out;
  out << kVersionLine << '\n'
      << settings.model << ' ' << settings.shape.dim << ' ' << settings.shape.fields << ' '
      << ExactText(settings.factor_scale) << ' ' << settings.shape.hidden.size();
  for (const size_t width : settings.shape.hidden) out << ' ' << width;
  out << '\n'
      << LossName(objective.loss) << ' ' << ExactText(objective.offset) << ' ' << ExactText(objective.scale) << '\n';
  description.encoder.Write(out);
  if (description.schema) {
    WriteSchema(*description.schema, out);
  } else {
    out << "generated\n";
  }
  out << "end\n";
  return out.str();
}

absl::StatusOr<Description> ParseDescription(const std::string& text) {
  std::istringstream in(text);
  std::string line;
  if (!std::getline(in, line) || (line != kVersionLine && line != kFirstVersionLine)) {
    return absl::FailedPreconditionError(absl::StrCat("the model is described as ", Quoted(line),
                                                      ", and this release reads up to ", Quoted(kVersionLine)));
  }
  const int version = line == kVersionLine ? 2 : 1;
  Settings settings;
  size_t layers = 0;
  in >> settings.model >> settings.shape.dim >> settings.shape.fields >> settings.factor_scale >> layers;
  for (; layers > 0 && in; --layers) in >> settings.shape.hidden.emplace_back();
  Objective objective;
  std::string loss;
  in >> loss >> objective.offset >> objective.scale;
  objective.loss = loss == LossName(Loss::kSquared) ? Loss::kSquared : Loss::kLogistic;
  Description description{settings, objective, Encoder::Read(in, version)};

  bool sound = loss == LossName(objective.loss) && InRange(settings.shape) &&
               (settings.model == "lr" || settings.model == "fm" || settings.model == "deepfm");
  std::string word;
  if (in >> word && word != "generated") {
    description.schema = Schema{.loss = objective.loss, .fields = settings.shape.fields};
    sound = ReadSchema(word, in, version, *description.schema) && sound;
  }
  if (sound && in >> word && word == "end") return description;
  return absl::DataLossError(absl::StrCat("the model's description in table ", kTable, " is damaged"));
}

absl::Status StoreDescription(const Description& description, const Table& table) {
  // A byte per value is exact in every type that the wire may have.
  std::vector<float> values;
  for (const char byte : ToText(description)) values.push_back(static_cast<unsigned char>(byte));
  EMBER_ASSIGN_OR_RETURN(Worker worker, ConnectBeside(table));
  const DenseSpec spec = {.name = kTable, .shape = {values.size()}, .optimizer = SGD{}, .if_exists = IfExists::kReset};
  EMBER_RETURN_IF_ERROR(worker.OpenDense(spec, values).status());
  return worker.Close();
}

absl::StatusOr<Description> LoadDescription(Worker& worker) {
  const absl::StatusOr<DenseTable> table = worker.OpenDense(kTable);
  if (absl::IsNotFound(table.status())) {
    return absl::NotFoundError("the servers hold no model of ps_train: give --train, or start them on its checkpoint");
  }
  EMBER_RETURN_IF_ERROR(table.status());
  std::vector<float> values(table->size());
  EMBER_RETURN_IF_ERROR(table->Lookup(values));
  std::string text;
  for (const float value : values) text += static_cast<char>(static_cast<int>(std::clamp(value, 0.0F, 255.0F)));
  return ParseDescription(text);
}

}  // namespace emberps::train
