#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

// How the tools show their results.
namespace emberps {

// These return JSON text, and the last two take their values as such. A number that is not finite becomes null.
std::string JsonString(absl::string_view text);
std::string JsonNumber(double number);
std::string JsonArray(const std::vector<std::string>& values);
std::string JsonObject(const std::vector<std::pair<std::string, std::string>>& fields);

// "1.5 GB", in powers of 1024.
std::string HumanBytes(uint64_t bytes);

// Rows of cells as lines, in aligned columns.
std::string AlignedTable(const std::vector<std::vector<std::string>>& rows);

// Users' text in a cell: as it is if it is plain, and otherwise quoted.
std::string Cell(absl::string_view text);

}  // namespace emberps
