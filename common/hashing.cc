#include "common/hashing.h"

#include <xxhash.h>

#include <memory>

namespace emberps {

uint64_t HashBytes(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t HashPieces(std::span<const absl::string_view> pieces) {
  if (pieces.size() == 1) return HashBytes(pieces.front());
  // Only the library knows the state's size.
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), &XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (const absl::string_view piece : pieces) XXH3_64bits_update(state.get(), piece.data(), piece.size());
  return XXH3_64bits_digest(state.get());
}

}  // namespace emberps
