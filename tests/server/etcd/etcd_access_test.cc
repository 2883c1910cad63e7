// TLS and passwords.
#include "absl/time/clock.h"
#include "tests/server/etcd/etcd_testing.h"

namespace emberps::server {
namespace {

class EtcdAccessTest : public EtcdTest {
 protected:
  std::string PathOf(const std::string& name) const { return folder_.path() / name; }

  // A certificate for 127.0.0.1 that vouches for itself.
  TlsFiles MakeCertificate(const std::string& name) const {
    RunTool({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1",
             "-subj", "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1", "-out", PathOf(name + ".crt"), "-keyout",
             PathOf(name + ".key")});
    return {.cert = FileContent(PathOf(name + ".crt")), .key = FileContent(PathOf(name + ".key"))};
  }

  // Returns the certificate that vouches for it.
  std::string StartWithTls(std::vector<std::string> flags = {}) {
    const TlsFiles own = MakeCertificate("etcd");
    flags.insert(flags.end(), {"--cert-file", PathOf("etcd.crt"), "--key-file", PathOf("etcd.key")});
    StartEtcd({.flags = flags, .tls = true});
    return own.cert;
  }

  absl::Status TryTls(const TlsFiles& tls) const {
    EtcdClient client({.endpoints = Options().endpoints, .tls = tls});
    return Swap(client, "k", std::nullopt, "a").status();
  }

  void Etcdctl(std::vector<std::string> command) const {
    command.insert(command.begin(), {"etcdctl", "--endpoints", etcd_->endpoints()});
    RunTool(command);
  }

  // The user "ember" may then use the keys under "ember/".
  void EnableAuth() const {
    Etcdctl({"user", "add", "root:root"});
    Etcdctl({"user", "add", "ember:pass word"});
    Etcdctl({"role", "add", "ember"});
    Etcdctl({"role", "grant-permission", "ember", "--prefix", "readwrite", "ember/"});
    Etcdctl({"user", "grant-role", "ember", "ember"});
    Etcdctl({"auth", "enable"});
  }

  EtcdOptions WithPassword(const std::string& password = "pass word") const {
    return {.endpoints = Options().endpoints, .user = "ember", .password = password};
  }
};

TEST_F(EtcdAccessTest, TlsNeedsTheRightAuthorityAndHost) {
  const std::string ca = StartWithTls();
  EXPECT_OK(TryTls({.ca = ca}));
  EXPECT_ERROR(TryTls({}), kUnauthenticated, "it wants TLS: give --etcd_ca");
  EXPECT_ERROR(TryTls({.ca = MakeCertificate("other").cert}), kUnauthenticated, "--etcd_ca does not vouch");
  const std::string address = etcd_->endpoint(0);
  EtcdClient by_name({.endpoints = {"localhost" + address.substr(address.find(':'))}, .tls = {.ca = ca}});
  EXPECT_ERROR(Get(by_name, "k"), kUnauthenticated, "not for the host");
}

TEST_F(EtcdAccessTest, TlsToAPlainEtcdIsAMismatch) {
  StartEtcd();
  EXPECT_ERROR(TryTls({.ca = MakeCertificate("other").cert}), kUnauthenticated, "does not use TLS");
}

TEST_F(EtcdAccessTest, EtcdMayWantAClientCertificate) {
  TlsFiles trusted = MakeCertificate("trusted");
  TlsFiles stranger = MakeCertificate("stranger");
  trusted.ca = stranger.ca = StartWithTls({"--client-cert-auth", "--trusted-ca-file", PathOf("trusted.crt")});
  EXPECT_OK(TryTls(trusted));
  EXPECT_ERROR(TryTls({.ca = trusted.ca}), kUnauthenticated, "--etcd_cert");
  EXPECT_ERROR(TryTls(stranger), kUnauthenticated, "--etcd_cert");
}

TEST_F(EtcdAccessTest, AMismatchShowsOnceEtcdIsUp) {
  StartWithTls();
  etcd_->Kill(0);
  EtcdClient client(Options());
  EXPECT_ERROR(client.Get("k", {}), kUnavailable, "Connection refused");
  ASSERT_OK(etcd_->Restart(0));
  EXPECT_ERROR(Get(client, "k"), kUnauthenticated, "it wants TLS");
}

TEST_F(EtcdAccessTest, OneMisconfiguredEndpointDoesNotFailACall) {
  StartWithTls();
  const auto plain = Must(EtcdProcess::Start({.folder = folder_.path() / "plain"}));
  EtcdClient client({.endpoints = {etcd_->endpoint(0), plain->endpoint(0)}});
  EXPECT_OK(Get(client, "k"));
}

TEST_F(EtcdAccessTest, WrongCredentialsNameTheirFlags) {
  StartEtcd();
  EnableAuth();
  EtcdClient anonymous(Options());
  EXPECT_ERROR(Get(anonymous, "ember/k"), kUnauthenticated, "give --etcd_user");
  EXPECT_ERROR(Swap(anonymous, "ember/k", std::nullopt, "a"), kUnauthenticated, "give --etcd_user");
  EtcdClient wrong(WithPassword("wrong"));
  EXPECT_ERROR(Get(wrong, "ember/k"), kUnauthenticated, "check --etcd_user and --etcd_password_file");
  EtcdClient client(WithPassword());
  EXPECT_EQ(Must(Swap(client, "ember/k", std::nullopt, "a")), "a");
  EXPECT_ERROR(Swap(client, "other/k", std::nullopt, "a"), kPermissionDenied, "--etcd_user");
}

TEST_F(EtcdAccessTest, LogsInWheneverEtcdAsks) {
  StartEtcd({.flags = {"--auth-token-ttl=1", "--bcrypt-cost=4"}});
  EtcdClient client(WithPassword());
  EXPECT_EQ(Must(Swap(client, "ember/k", std::nullopt, "before")), "before");
  EnableAuth();
  EXPECT_EQ(Must(client.Swap("ember/k", "before", "enabled", {})), "enabled");
  // Any use would renew the token, so there is no condition to wait on. etcd looks for expired tokens once a second.
  absl::SleepFor(absl::Milliseconds(2200));
  EXPECT_EQ(Must(client.Swap("ember/k", "enabled", "expired", {})), "expired");
  ASSERT_OK(etcd_->Restart(0));
  EXPECT_EQ(Must(Swap(client, "ember/k", "expired", "restarted")), "restarted");
  Etcdctl({"--user=root:root", "auth", "disable"});
  EXPECT_EQ(Must(client.Swap("ember/k", "restarted", "disabled", {})), "disabled");
}

TEST_F(EtcdAccessTest, GivesUpATokenOfAnEtcdThatLostItsData) {
  StartEtcd({.flags = {"--bcrypt-cost=4"}});
  EtcdClient writer(Options());
  // The token will be from far into the log.
  for (int i = 0; i < 100; ++i) ASSERT_OK(Swap(writer, "k", std::nullopt, "a"));
  EnableAuth();
  EtcdClient client(WithPassword());
  ASSERT_OK(Swap(client, "ember/k", std::nullopt, "a"));
  ASSERT_OK(etcd_->WipeAndRestart());
  EnableAuth();
  EXPECT_EQ(Must(Get(client, "ember/k")), std::nullopt);
}

}  // namespace
}  // namespace emberps::server
