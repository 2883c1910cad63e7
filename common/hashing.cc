#include "common/hashing.h"

#include <xxhash.h>

namespace emberps {

uint64_t HashBytes(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace emberps
