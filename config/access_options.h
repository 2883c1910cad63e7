#pragma once

#include <optional>
#include <string>

#include "config/addresses.h"
#include "config/credentials.h"

namespace emberps {

// Who may reach a server, and how. Validated.
struct AccessOptions {
  // Without a certificate there is no TLS. With a CA, clients need a certificate too.
  TlsFiles tls;
  // With neither token set, the server asks for none.
  std::string token;
  std::string read_token;
  // Allows listening beyond loopback without TLS and credentials.
  bool insecure = false;
  std::optional<Address> http;
};

}  // namespace emberps
