#include "config/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "common/service_limits.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

absl::Status Unusable(const NamedFile& file, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(file.source, ": ", Quoted(file.path), " ", cause));
}

absl::StatusOr<std::string> Read(const NamedFile& file) {
  constexpr size_t kMostBytes = size_t{1} << 20;
  if (file.path.empty()) return "";
  std::string text(kMostBytes + 1, '\0');
  std::ifstream stream(file.path);
  if (stream.is_open()) stream.read(text.data(), std::ssize(text));
  if (!stream.is_open() || stream.bad()) {
    return Unusable(file, "cannot be read: " + std::generic_category().message(errno));
  }
  if (!stream.eof()) return Unusable(file, "is larger than 1 MB");
  return text.substr(0, stream.gcount());
}

// The first object of its kind, or null.
template <class Object>
Object* ParsePem(const std::string& text, Object* (*parse)(BIO*, Object**, pem_password_cb*, void*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                        &BIO_free);
  // OpenSSL would otherwise ask at the terminal.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  return parse(input.get(), nullptr, no_password, nullptr);
}

absl::StatusOr<Certificate> ParseCertificate(const NamedFile& file, const std::string& text) {
  Certificate certificate(ParsePem(text, &PEM_read_bio_X509), &X509_free);
  if (certificate == nullptr) return Unusable(file, "holds no certificate in PEM format");
  return certificate;
}

}  // namespace

absl::StatusOr<TlsFiles> ReadTlsFiles(const NamedFile& ca, const NamedFile& cert, const NamedFile& key) {
  if (cert.path.empty() != key.path.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(cert.source, " and ", key.source, " must be given together"));
  }
  if (ca.path.empty() && cert.path.empty()) return TlsFiles{};
  // Another user of OpenSSL on this thread would take these errors for its own.
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  TlsFiles files;
  EMBER_ASSIGN_OR_RETURN(files.ca, Read(ca));
  EMBER_ASSIGN_OR_RETURN(files.cert, Read(cert));
  EMBER_ASSIGN_OR_RETURN(files.key, Read(key));
  if (!ca.path.empty()) EMBER_RETURN_IF_ERROR(ParseCertificate(ca, files.ca).status());
  if (cert.path.empty()) return files;

  EMBER_ASSIGN_OR_RETURN(const Certificate certificate, ParseCertificate(cert, files.cert));
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) return Unusable(cert, "has expired");
  const Key private_key(ParsePem(files.key, &PEM_read_bio_PrivateKey), &EVP_PKEY_free);
  if (private_key == nullptr) return Unusable(key, "holds no unencrypted private key in PEM format");
  if (X509_check_private_key(certificate.get(), private_key.get()) != 1) {
    return Unusable(key, "is not the key of " + Quoted(cert.path));
  }
  return files;
}

absl::StatusOr<std::string> ReadToken(const NamedFile& file) {
  if (file.path.empty()) return "";
  EMBER_ASSIGN_OR_RETURN(std::string token, Read(file));
  absl::StripAsciiWhitespace(&token);
  if (token.empty() || token.size() > kMaxTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Unusable(file, absl::StrCat("must hold one word of 1 to ", kMaxTokenBytes, " printable ASCII characters"));
  }
  return token;
}

}  // namespace emberps
