#include "common/text.h"

#include <openssl/asn1.h>
#include <openssl/err.h>

#include <climits>

namespace emberps {

bool IsUtf8(absl::string_view text) {
  if (text.empty()) return true;
  if (text.size() > INT_MAX) return false;
  // Without an output, this only checks its input. Protobuf's own check is not public.
  const bool valid = ASN1_mbstring_copy(nullptr, reinterpret_cast<const unsigned char*>(text.data()),
                                        static_cast<int>(text.size()), MBSTRING_UTF8, B_ASN1_UTF8STRING) >= 0;
  // This thread's next TLS call would otherwise report the error as its own.
  if (!valid) ERR_clear_error();
  return valid;
}

}  // namespace emberps
