#include "server/etcd/tls_probe.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/deadline.h"
#include "common/file_descriptor.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kProbeTimeout{300};

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};
template <class T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

// A TCP connection on which any failure reads as silence.
class ProbeConnection {
 public:
  ProbeConnection(const addrinfo& address, Deadline deadline)
      : socket_(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)), deadline_(deadline) {
    open_ = socket_.valid() && (connect(socket_.get(), address.ai_addr, address.ai_addrlen) == 0 ||
                                (errno == EINPROGRESS && WaitFor(POLLOUT)));
  }

  // The messages are small enough for the socket's buffer. An alert may be there to read even after a failure.
  void Send(absl::string_view bytes) const {
    if (open_ && !bytes.empty()) send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  // Empty after a hang-up or the deadline.
  std::string Receive() const {
    std::array<char, 4096> buffer{};
    const ssize_t size = open_ && WaitFor(POLLIN) ? recv(socket_.get(), buffer.data(), buffer.size(), 0) : 0;
    return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
  }

 private:
  bool WaitFor(int16_t event) const {
    const auto left = std::chrono::ceil<Milliseconds>(deadline_ - Clock::now()).count();
    pollfd ready{.fd = socket_.get(), .events = event};
    return left > 0 && poll(&ready, 1, static_cast<int>(left)) == 1;
  }

  const FileDescriptor socket_;
  const Deadline deadline_;
  bool open_ = false;
};

// gRPC writes "ipv4:127.0.0.1:2379: CAUSE" or "ipv6:%5B::1%5D:2379: CAUSE". A new lookup of the name could block.
Owned<addrinfo, freeaddrinfo> AddressIn(absl::string_view message) {
  const size_t scheme = std::min(message.find(" ipv4:"), message.find(" ipv6:"));
  if (scheme == absl::string_view::npos) return nullptr;
  message.remove_prefix(message.find(':', scheme) + 1);
  const std::string text =
      absl::StrReplaceAll(message.substr(0, message.find(": ")), {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  const size_t colon = text.rfind(':');
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* address = nullptr;
  if (getaddrinfo(text.substr(0, colon).c_str(), text.substr(colon + 1).c_str(), &hints, &address) != 0) return nullptr;
  return Owned<addrinfo, freeaddrinfo>(address);
}

bool UseCertificate(SSL* ssl, const TlsFiles& tls) {
  const auto open = [](const std::string& pem) {
    return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  };
  const auto chain = open(tls.cert);
  for (bool leaf = true;; leaf = false) {
    const Owned<X509, X509_free> certificate(PEM_read_bio_X509(chain.get(), nullptr, nullptr, nullptr));
    if (certificate == nullptr) break;
    if ((leaf ? SSL_use_certificate(ssl, certificate.get()) : SSL_add1_chain_cert(ssl, certificate.get())) != 1) {
      return false;
    }
  }
  const Owned<EVP_PKEY, EVP_PKEY_free> key(PEM_read_bio_PrivateKey(open(tls.key).get(), nullptr, nullptr, nullptr));
  return key != nullptr && SSL_use_PrivateKey(ssl, key.get()) == 1;
}

bool IsCertificateAlert(int reason) {
  constexpr std::array kAlerts = {SSL_AD_BAD_CERTIFICATE,     SSL_AD_UNSUPPORTED_CERTIFICATE,
                                  SSL_AD_CERTIFICATE_REVOKED, SSL_AD_CERTIFICATE_EXPIRED,
                                  SSL_AD_CERTIFICATE_UNKNOWN, SSL_AD_UNKNOWN_CA,
                                  SSL_AD_CERTIFICATE_REQUIRED};
  return std::ranges::count(kAlerts, reason - SSL_AD_REASON_OFFSET) > 0;
}

enum class Handshake { kFailed, kCompleted, kCertificateRefused };

// It does not check the server's certificate, since it trusts the server with nothing.
Handshake TryHandshake(const ProbeConnection& connection, const TlsFiles& tls) {
  // gRPC would take these errors for its own on this thread.
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
  const Owned<SSL, SSL_free> ssl(context != nullptr ? SSL_new(context.get()) : nullptr);
  if (ssl == nullptr || (!tls.cert.empty() && !UseCertificate(ssl.get(), tls))) return Handshake::kFailed;
  BIO* const input = BIO_new(BIO_s_mem());
  BIO* const output = BIO_new(BIO_s_mem());
  SSL_set_bio(ssl.get(), input, output);
  if (input == nullptr || output == nullptr) return Handshake::kFailed;
  SSL_set_connect_state(ssl.get());
  ERR_clear_error();
  // In TLS 1.3 the verdict on a client's certificate comes after the handshake, so this goes on to read.
  for (char byte = 0; SSL_get_error(ssl.get(), SSL_read(ssl.get(), &byte, 1)) == SSL_ERROR_WANT_READ;) {
    std::string bytes(BIO_ctrl_pending(output), '\0');
    BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
    connection.Send(bytes);
    if (tls.ca.empty() && SSL_is_init_finished(ssl.get()) == 1) break;
    bytes = connection.Receive();
    if (bytes.empty()) break;
    BIO_write(input, bytes.data(), static_cast<int>(bytes.size()));
  }
  if (IsCertificateAlert(ERR_GET_REASON(ERR_peek_error()))) return Handshake::kCertificateRefused;
  return SSL_is_init_finished(ssl.get()) == 1 ? Handshake::kCompleted : Handshake::kFailed;
}

bool IsPlainEtcd(const ProbeConnection& connection) {
  connection.Send("GET /version HTTP/1.0\r\n\r\n");
  return absl::StrContains(connection.Receive(), "\"etcdserver\"");
}

}  // namespace

absl::Status ProbeTlsMismatch(absl::string_view grpc_message, const TlsFiles& tls) {
  const auto address = AddressIn(grpc_message);
  if (address == nullptr) return absl::OkStatus();
  const Deadline deadline = Clock::now() + kProbeTimeout;
  const Handshake handshake = TryHandshake({*address, deadline}, tls);
  if (tls.ca.empty()) {
    if (handshake != Handshake::kFailed) return absl::UnauthenticatedError("it wants TLS: give --etcd_ca");
  } else if (handshake == Handshake::kCertificateRefused) {
    return absl::UnauthenticatedError("it wants a client certificate that it trusts: check --etcd_cert and --etcd_key");
  } else if (handshake == Handshake::kFailed && IsPlainEtcd({*address, deadline})) {
    return absl::UnauthenticatedError("it does not use TLS, but --etcd_ca is given");
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
