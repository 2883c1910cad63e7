#include "emberps/hash.h"

#include "common/hashing.h"

namespace emberps {

uint64_t HashString(std::string_view text) { return HashBytes({text.data(), text.size()}); }

}  // namespace emberps
