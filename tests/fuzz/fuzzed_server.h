// What the fuzzers of the server share.
#pragma once

#include <filesystem>
#include <vector>

#include "emberps_v1/rows.pb.h"
#include "server/service/node.h"

namespace emberps::fuzz {

using server::Node;

// A lone server under `folder`, with the smallest cache.
ServerOptions SmallServer(const std::filesystem::path& folder);

Deadline Soon();
absl::Status Read(Node& server, const v1::ReadRequest& request, v1::ReadReply& reply);
absl::Status Write(Node& server, const v1::WriteRequest& request);

// Histories that each make a table of another kind, named "t", and change it in every way that it allows.
std::vector<std::vector<v1::WriteRequest>> SampleHistories();
v1::ReadRequest SampleRead();

// Reads, pushes to and scans whatever tables the server has come to hold, and closes it. Any of that may be refused.
void UseAndClose(Node& server);

}  // namespace emberps::fuzz
