// The files and the column flags of ps_train. What reaches the model must be finite, and within its fields.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/fuzz/fuzzer.h"
#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/data/summary.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::fuzz {
namespace {

enum Kind : char {
  kTrain = 'A',
  kTest = 'B',
  kPart = 'C',
  kPositive = 'P',
  kFormat = 'F',
  kLabel = 'L',
  kIgnore = 'I',
  kNumeric = 'N',
  kSquared = 'S'
};

void ReadBatches(const train::Input& input, const train::Encoder& encoder, size_t fields) {
  const train::FileDataset dataset(input, train::FileDataset::Part::kAll, /*window_bytes=*/256);
  const absl::StatusOr<std::unique_ptr<train::SampleReader>> reader = dataset.Read({}, /*seed=*/1);
  if (!reader.ok()) return;
  for (train::Batch batch; batch.Fill(**reader, encoder, 3).ok() && batch.size() > 0;) {
    for (size_t sample = 0; sample < batch.size(); ++sample) {
      Require(std::isfinite(batch.label(sample)), "a label is not finite");
      for (const train::Batch::Entry& term : batch.terms(sample))
        Require(std::isfinite(term.value), "a term is not finite");
      for (const train::Batch::Entry& entry : batch.entries(sample)) {
        Require(std::isfinite(entry.value), "a value is not finite");
        Require(entry.field < fields && entry.row < batch.ids().size(), "an entry is out of range");
      }
    }
  }
}

}  // namespace

std::vector<Input> Seeds() {
  const std::string criteo = absl::StrCat("\t", absl::StrJoin(std::vector<std::string>(13, "4"), "\t"), "\t",
                                          absl::StrJoin(std::vector<std::string>(26, "68fd1e64"), "\t"), "\n");
  return {{{kTrain, "price,clicked,city,id\n1.5,1,\"a,\"\"b\",1\nNA,0,c,2\n"},
           {kTest, "city,clicked,price,id\r\nc,0,2.5,3\r\n"},
           {kLabel, "clicked"},
           {kIgnore, "id"},
           {kNumeric, "0-0"}},
          {{kTrain, "\xEF\xBB\xBFtitle\n\ny;x;z\n2,5;1,5;a\n3;2,25;b\n"}, {kSquared, ""}},
          {{kTrain, "0" + criteo + "1" + criteo}},
          {{kTrain, "id,click,hour,site\n1,0,14102100,a\n2,1,14102101,b\n"}},
          {{kTrain, "1::10::5::978300760\n2::11::3::978300761\n"}},
          {{kTrain, "1 3:0.5 7:2 # note\n-1 3:1\n"}, {kTest, "1 9:4\n"}},
          {{kTrain, "1:2 3:nan\n2:0.5 3:1\n"}, {kPositive, "1"}},
          {{kTrain, "u:token t:token_seq label\n1 \"a b\" low\n2 c high\n"},
           {kPart, "label t:token_seq u:token\nlow c 1\n"}},
          {{kTrain, "1 0:3:0.5 1:7:2\n0 0:3:1\n"}},
          {{kTrain, "click:0 dense:0.05 dense:0.4 1:737395 1:2\nclick:1 dense:0.5 dense:0 1:9\n"}},
          {{kTrain, "0:1 4351255118977467729:3\n1:1 5:3 6:4\n"}, {kFormat, "paddle_signs"}}};
}

const google::protobuf::Message* MessageOf(char /*kind*/) { return nullptr; }

void Run(const Input& input) {
  const std::filesystem::path folder = FreshFolder();
  train::InputOptions options{.train = {folder / "train"}, .predicts = input.size() % 2 == 1};
  for (const auto& [kind, bytes] : input) {
    if (kind == kTrain) WriteBytes(options.train[0], bytes);
    if (kind == kPart) WriteBytes(options.train.emplace_back(folder / "part"), bytes);
    if (kind == kTest) WriteBytes(options.test.emplace_back(folder / "test"), bytes);
    if (kind == kPositive) options.positive = bytes;
    if (kind == kLabel) options.label = bytes;
    if (kind == kIgnore) options.ignore.push_back(bytes);
    if (kind == kNumeric) options.numeric.push_back(bytes);
    if (kind == kSquared) options.loss = train::Loss::kSquared;
    if (const auto format = train::ParseFormat(bytes); kind == kFormat && format.ok()) options.format = *format;
  }
  const absl::StatusOr<train::Layout> layout = train::DetectLayout(options);
  if (!layout.ok()) return;
  const absl::StatusOr<train::DataSummary> summary =
      train::Summarize(train::FileDataset(layout->train, train::FileDataset::Part::kAll, 4096), layout->schema.loss);
  if (!summary.ok()) return;
  ReadBatches(layout->train, summary->encoder, layout->schema.fields);
  if (!layout->test) return;
  ReadBatches(*layout->test, summary->encoder, layout->schema.fields);
  const absl::StatusOr<train::Input> to_predict =
      train::InputUnder(layout->schema, options.test, /*needs_labels=*/false);
  if (to_predict.ok()) ReadBatches(*to_predict, summary->encoder, layout->schema.fields);
}

}  // namespace emberps::fuzz
