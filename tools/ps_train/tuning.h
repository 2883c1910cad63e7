// Choosing the settings that the user left open by trying them on held-out training samples.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tools/ps_train/data/summary.h"
#include "tools/ps_train/settings.h"

namespace emberps::train {

// Not if --l2 is given, if --epochs 1 needs no penalty, if the data is so large that it gets two epochs or fewer, or if
// there are too few samples to hold any out.
bool ShouldTune(const TrainOptions& options, const DataSummary& summary, size_t fields);

// Rehearses on the summary's samples. The result does not depend on the number in --epochs, so a run that resumes with
// more of them keeps its settings.
Tuning Tune(const TrainOptions& options, const DataSummary& summary, size_t fields);

// Convert a Tuning to numbers and back, so that Worker::Sum can carry it to the other workers.
std::vector<double> ToValues(const Tuning& tuning);
Tuning TuningOf(std::span<const double> values);

// What was chosen, on one line.
std::string Describe(const Tuning& tuning, const Settings& settings, const Encoder& encoder);

}  // namespace emberps::train
