#include "server/service/endpoint.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace emberps::server {

// Both families keep the port in the same place.
int Endpoint::port() const { return ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port); }

void Endpoint::set_port(int port) { reinterpret_cast<sockaddr_in&>(address).sin_port = htons(port); }

bool Endpoint::IsLoopback() const {
  if (address.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

std::string Endpoint::ToString() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return address.ss_family == AF_INET ? absl::StrCat(host.data(), ":", port())
                                      : absl::StrCat("[", host.data(), "]:", port());
}

absl::StatusOr<std::vector<Endpoint>> ResolveForListening(const Address& address, const AccessOptions& access) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(address.port).c_str(), &hints, &found); error != 0) {
    return CannotListen(address, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Endpoint endpoint{.size = entry->ai_addrlen};
    std::memcpy(&endpoint.address, entry->ai_addr, entry->ai_addrlen);
    // A hosts file may give an address twice.
    if (std::ranges::count(endpoints, endpoint.ToString(), &Endpoint::ToString) == 0) endpoints.push_back(endpoint);
  }
  const bool credentials = !access.tls.ca.empty() || !access.token.empty() || !access.read_token.empty();
  const bool secure = credentials && !access.tls.cert.empty();
  if (secure || access.insecure || std::ranges::all_of(endpoints, &Endpoint::IsLoopback)) return endpoints;
  return CannotListen(address,
                      "it is beyond loopback, which needs TLS (--tls_cert and --tls_key) and credentials (--token_file "
                      "or --tls_ca); on a network that you trust, give --insecure or set EMBERPS_INSECURE=1");
}

absl::Status CannotListen(const Address& address, absl::string_view cause) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address.host, ":", address.port, ": ", cause));
}

}  // namespace emberps::server
