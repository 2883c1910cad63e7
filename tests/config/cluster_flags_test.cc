#include "absl/flags/reflection.h"
#include "config/server_flags.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

class ClusterFlagsTest : public testing::Test {
 protected:
  using Flags = std::vector<std::string>;

  static absl::StatusOr<ServerOptions> Load(Flags flags) {
    const absl::FlagSaver saver;
    flags.insert(flags.begin(), {"ps_server", "--data_dir=data"});
    std::vector<char*> argv;
    for (std::string& flag : flags) argv.push_back(flag.data());
    EMBER_ASSIGN_OR_RETURN(ServerFlags loaded, LoadServerFlags(static_cast<int>(argv.size()), argv.data()));
    return loaded.options;
  }

  // Later flags override earlier ones.
  static absl::StatusOr<ClusterOptions> LoadCluster(Flags flags) {
    const bool has_etcd = std::ranges::any_of(flags, [](const auto& flag) { return flag.starts_with("--etcd="); });
    flags.insert(flags.begin(), {has_etcd ? "--etcd=" : "--etcd=127.0.0.1:2379", "--cluster=ads"});
    EMBER_ASSIGN_OR_RETURN(const ServerOptions options, Load(flags));
    if (!options.cluster) return absl::InternalError("there is no cluster");
    return *options.cluster;
  }

  absl::StatusOr<ClusterOptions> LoadWithPassword(const std::string& content) const {
    return LoadCluster({"--etcd_user=ember", "--etcd_password_file", folder_.Write("password", content)});
  }

  TempDir folder_;
};

TEST_F(ClusterFlagsTest, HaveDefaults) {
  EXPECT_FALSE(Must(Load({})).cluster.has_value());
  const ClusterOptions cluster = Must(LoadCluster({}));
  EXPECT_EQ(cluster.name, "ads");
  EXPECT_EQ(cluster.advertise, "");
  EXPECT_EQ(cluster.min_copies, 1);
  EXPECT_EQ(cluster.etcd.user, "");
}

TEST_F(ClusterFlagsTest, TakeEndpointsAsPeoplePasteThem) {
  EXPECT_EQ(Must(LoadCluster({"--etcd=http://127.0.0.1:1/, localhost:2,http://[::1]:3,"})).etcd.endpoints,
            (Flags{"127.0.0.1:1", "localhost:2", "[::1]:3"}));
}

TEST_F(ClusterFlagsTest, TlsAndTheSchemesMustAgree) {
  const std::string cert = folder_.path() / "cert";
  const std::string key = folder_.path() / "key";
  ASSERT_EQ(RunProgram("/usr/bin/env", {"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=a",
                                        "-out", cert, "-keyout", key})
                .exit_code,
            0);
  const EtcdOptions etcd =
      Must(LoadCluster({"--etcd=https://localhost:1", "--etcd_ca", cert, "--etcd_cert", cert, "--etcd_key", key})).etcd;
  EXPECT_EQ(etcd.endpoints, Flags{"localhost:1"});
  EXPECT_EQ(etcd.tls.ca, FileContent(cert));
  EXPECT_EQ(etcd.tls.key, FileContent(key));
  EXPECT_ERROR(LoadCluster({"--etcd=http://localhost:1", "--etcd_ca", cert}), kInvalidArgument, "has no TLS");
  EXPECT_ERROR(LoadCluster({"--etcd_cert", cert, "--etcd_key", key}), kInvalidArgument, "--etcd_cert needs --etcd_ca");
}

TEST_F(ClusterFlagsTest, ComeFromTheConfigFileToo) {
  const std::string config =
      folder_.Write("config", R"(etcd: "e:1" cluster: "A.b_c-1" advertise: "s:2" min_copies: 8)");
  const ClusterOptions cluster = Must(Load({"--config", config})).cluster.value_or(ClusterOptions{});
  EXPECT_EQ(cluster.etcd.endpoints, Flags{"e:1"});
  EXPECT_EQ(cluster.name, "A.b_c-1");
  EXPECT_EQ(cluster.advertise, "s:2");
  EXPECT_EQ(cluster.min_copies, 8);
}

TEST_F(ClusterFlagsTest, NeedEtcd) {
  for (const std::string name : {"--cluster", "--advertise", "--min_copies", "--etcd_ca", "--etcd_cert", "--etcd_key",
                                 "--etcd_user", "--etcd_password_file"}) {
    EXPECT_ERROR(Load({name, "2"}), kInvalidArgument, name + " needs --etcd");
  }
}

TEST_F(ClusterFlagsTest, RefuseBadValuesAndCombinations) {
  const std::vector<std::pair<Flags, std::string>> cases = {
      {{"--cluster="}, "--etcd needs --cluster"},
      {{"--cluster=a/b"}, "--cluster must be 1 to 63"},
      {{"--cluster", std::string(64, 'a')}, "--cluster must be 1 to 63"},
      {{"--min_copies=0"}, "from 1 to 8"},
      {{"--min_copies=9"}, "from 1 to 8"},
      {{"--etcd=,"}, "--etcd must be HOST:PORT"},
      {{"--etcd=etcd"}, "--etcd: \"etcd\" is not HOST:PORT"},
      {{"--etcd=localhost:0"}, "has port 0"},
      {{"--etcd=https://localhost:1"}, "needs --etcd_ca"},
      {{"--etcd_ca", folder_.Write("ca", "text")}, "holds no certificate"},
      {{"--etcd_cert=c"}, "--etcd_cert and --etcd_key must be given together"},
      {{"--etcd_user=u"}, "must be given together"},
      {{"--etcd_password_file=p"}, "must be given together"},
      {{"--durability=periodic"}, "cannot be periodic"},
      {{"--serve=a"}, "cannot go with --serve"},
      {{"--follow=a:1"}, "cannot go with --follow"},
      {{"--advertise=a"}, "--advertise: \"a\" is not HOST:PORT"},
      {{"--advertise=a:0"}, "has port 0"},
  };
  for (const auto& [flags, cause] : cases) EXPECT_ERROR(LoadCluster(flags), kInvalidArgument, cause);
}

TEST_F(ClusterFlagsTest, RefuseAnAddressThatOthersCannotReach) {
  for (const std::string flag : {"--listen", "--advertise"}) {
    for (const std::string address : {"0.0.0.0:1", "[::]:1", "[0::0]:1", "0:1"}) {
      EXPECT_ERROR(LoadCluster({flag, address}), kInvalidArgument, flag + " \"" + address + "\" is a wildcard");
    }
    for (const std::string address : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "LocalHost:1"}) {
      EXPECT_OK(LoadCluster({flag, address}));
      EXPECT_ERROR(LoadCluster({flag, address, "--etcd=localhost:1,etcd:1"}), kInvalidArgument, "is a loopback");
    }
  }
  EXPECT_EQ(Must(LoadCluster({"--etcd=etcd:1", "--listen=0.0.0.0:0", "--advertise=ps-0:1"})).advertise, "ps-0:1");
  EXPECT_OK(LoadCluster({"--etcd=etcd:1", "--listen=192.0.2.1:0"}));
}

TEST_F(ClusterFlagsTest, ReadAPasswordAsEditorsSaveIt) {
  for (const std::string content : {" p w", " p w\n", " p w\r\n", "\xEF\xBB\xBF p w\r\n\r\n"}) {
    EXPECT_EQ(Must(LoadWithPassword(content)).etcd.password, " p w");
  }
  EXPECT_ERROR(LoadWithPassword("\n"), kInvalidArgument, "holds no password");
  EXPECT_ERROR(LoadWithPassword("user\npassword\n"), kInvalidArgument, "more than one line");
  EXPECT_THAT(LoadCluster({"--etcd_user=u", "--etcd_password_file", folder_.path() / "none"}).status().ToString(),
              testing::HasSubstr("--etcd_password_file: "));
}

TEST_F(ClusterFlagsTest, FollowTakesAList) {
  EXPECT_EQ(Must(Load({"--follow=a:1, b:2"})).follow, "a:1,b:2");
  EXPECT_EQ(Must(Load({"--follow=a:1", "--follow=b:2"})).follow, "a:1,b:2");
  EXPECT_ERROR(Load({"--follow=a:1,b"}), kInvalidArgument, "follow: \"b\" is not HOST:PORT");
}

}  // namespace
}  // namespace emberps
