#pragma once

#include <string>
#include <vector>

#include "emberps_v1/rows.pb.h"

namespace emberps::fuzz {

// Histories that each make a table of another kind, named "t", and change it in every way that it allows.
std::vector<std::vector<v1::WriteRequest>> SampleHistories();

// These name the ids that the histories change.
v1::ReadRequest SampleRead(const std::string& table);
v1::WriteRequest SamplePush(const v1::TableSpec& table);

}  // namespace emberps::fuzz
