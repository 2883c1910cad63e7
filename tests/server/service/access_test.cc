// Tokens, TLS, and where a server may listen.
#include <sys/socket.h>

#include "config/access_options.h"
#include "emberps_v1/checkpoint.pb.h"
#include "rpc/calls.h"
#include "tests/server/service/clients.h"

namespace emberps {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Access : public testing::Test {
 protected:
  struct Identity {
    std::string cert;
    std::string key;
  };

  // A certificate for 127.0.0.1, which signs itself unless it has an issuer.
  Identity Issue(const std::string& name, const std::optional<Identity>& issuer = std::nullopt) const {
    Identity made{folder_.path() / (name + ".pem"), folder_.path() / (name + ".key")};
    std::vector<std::string> command = {
        "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"};
    command.insert(command.end(), {"-nodes", "-subj", "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1"});
    command.insert(command.end(), {"-out", made.cert, "-keyout", made.key});
    if (issuer) command.insert(command.end(), {"-CA", issuer->cert, "-CAkey", issuer->key});
    const ProgramResult result = RunProgram("/usr/bin/env", command);
    EXPECT_EQ(result.exit_code, 0) << result;
    return made;
  }

  std::vector<std::string> WithTls(std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {"--tls_cert", server_.cert, "--tls_key", server_.key});
    return flags;
  }

  Variables Showing(const Identity& client) const {
    return {{"EMBERPS_TLS_CA", ca_.cert}, {"EMBERPS_TLS_CERT", client.cert}, {"EMBERPS_TLS_KEY", client.key}};
  }

  // Starts a server in a network namespace of its own, and stops it.
  absl::Status StartApart(std::vector<std::string> flags, const EnvironmentChanges& environment = {}) const {
    flags.insert(flags.begin(), {"--map-root-user", "--net", ProgramPath("ps_server"), "--data_dir",
                                 folder_.path() / "data", "--cache_mb", "8"});
    return ServerProcess::Start({.flags = flags, .environment = environment, .program = "unshare"}).status();
  }

  void ExpectRefusal(std::vector<std::string> flags, const std::string& cause) const {
    flags.insert(flags.begin(), {"--data_dir", folder_.path() / "data", "--listen", "127.0.0.1:0"});
    const ProgramResult result = RunningProgram("ps_server", flags).Wait(absl::Minutes(1));
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, AllOf(HasSubstr(cause), Not(HasSubstr("s3cret"))));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }

  TempDir folder_;
  const std::string full_ = folder_.Write("full", "s3cret-full\n");
  const std::string read_ = folder_.Write("read", "s3cret-read");
  const std::vector<std::string> tokens_ = {"--token_file", full_, "--read_token_file", read_};
  const Identity ca_ = Issue("ca");
  const Identity server_ = Issue("server", ca_);
};

TEST_F(Access, EveryRpcOfTheServiceNeedsItsToken) {
  const std::set<std::string> for_readers = {"Locate", "Status", "FindTable", "Read", "ReadStream", "Scan", "Follow"};
  const TestCluster cluster(1, tokens_);
  const auto client = [&](const std::string& file) {
    return RawClient(cluster.servers()[0], {{"EMBERPS_TOKEN_FILE", file}});
  };
  const auto* service =
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName("emberps.v1.ParameterServer");
  ASSERT_NE(service, nullptr);
  ASSERT_GT(service->method_count(), for_readers.size());
  for (int i = 0; i < service->method_count(); ++i) {
    const std::string& method = service->method(i)->name();
    SCOPED_TRACE(method);
    EXPECT_ERROR(client("").Call(method), kUnauthenticated, "set EMBERPS_TOKEN_FILE");
    for (const char* wrong : {"s3cret-ful", "s3cret-fulx", "s3cret-full1"}) {
      EXPECT_ERROR(client(folder_.Write("wrong", wrong)).Call(method), kUnauthenticated, "the token is wrong");
    }
    const absl::StatusCode allowed = client(full_).Call(method).status().code();
    EXPECT_THAT(allowed, Not(testing::AnyOf(absl::StatusCode::kUnauthenticated, absl::StatusCode::kPermissionDenied)));
    EXPECT_EQ(client(read_).Call(method).status().code(),
              for_readers.contains(method) ? allowed : absl::StatusCode::kPermissionDenied);
  }
  EXPECT_OK(client("").Call("/grpc.health.v1.Health/Check"));
  EXPECT_THAT(cluster.log(0), Not(HasSubstr("s3cret")));
}

TEST_F(Access, AReaderMayOnlyListAndDescribeCheckpoints) {
  const TestCluster cluster(1, tokens_);
  const RawClient reader(cluster.servers()[0], {{"EMBERPS_TOKEN_FILE", read_}});
  const auto& actions = *v1::CheckpointRequest::descriptor()->FindOneofByName("action");
  for (int i = 0; i < actions.field_count(); ++i) {
    v1::CheckpointRequest request;
    v1::CheckpointRequest::GetReflection()->MutableMessage(&request, actions.field(i));
    const std::string& action = actions.field(i)->name();
    EXPECT_EQ(absl::IsPermissionDenied(reader.Call("Checkpoint", request).status()),
              action != "list" && action != "describe")
        << action;
  }
}

TEST_F(Access, WorkersTrainAndReadersReadOverTlsWithTokens) {
  const TestCluster cluster(1, WithTls(tokens_));
  const auto connect = [&](const std::string& token, bool read_only) {
    return ConnectWith({{"EMBERPS_TLS_CA", ca_.cert}, {"EMBERPS_TOKEN_FILE", token}},
                       {.servers = cluster.servers(), .read_only = read_only});
  };
  Worker worker = Must(connect(full_, false));
  Trainer trainer = std::move(worker.Trainers(1).front());
  EXPECT_EQ(Must(CountOnce(worker, trainer)), 1);
  ASSERT_OK(worker.Save("saved"));

  Worker reader = Must(connect(read_, true));
  std::vector<float> row(16);
  ASSERT_OK(Must(reader.OpenSparse("counters")).Lookup(std::vector<uint64_t>{3}, row));
  EXPECT_THAT(row, testing::Each(1));
  EXPECT_EQ(Must(reader.LatestCheckpoint()), "saved");
  EXPECT_ERROR(connect(read_, false), kPermissionDenied, "only allows reading");
  EXPECT_ERROR(connect("", true), kUnauthenticated, "a token is needed");
}

TEST_F(Access, AFollowerNeedsTheReadToken) {
  const TestCluster source(1, WithTls(tokens_));
  Worker worker =
      Must(ConnectWith({{"EMBERPS_TLS_CA", ca_.cert}, {"EMBERPS_TOKEN_FILE", full_}}, {.servers = source.servers()}));
  Trainer trainer = std::move(worker.Trainers(1).front());
  ASSERT_OK(CountOnce(worker, trainer));

  const TestCluster follower(1, {"--follow", source.servers()[0]},
                             {{"EMBERPS_TLS_CA", ca_.cert}, {"EMBERPS_TOKEN_FILE", read_}});
  EXPECT_THAT(RunProgram("ps_ctl", {"status", "--servers", follower.server_list()}).out,
              AllOf(HasSubstr("following " + source.servers()[0]), HasSubstr("10 rows")));

  RunningProgram stranger("ps_server",
                          {"--data_dir", folder_.path() / "data", "--listen", "127.0.0.1:0", "--cache_mb", "8",
                           "--follow", source.servers()[0]},
                          {{"EMBERPS_TLS_CA", ca_.cert}});
  EXPECT_TRUE(Eventually([&] { return testing::Value(stranger.err(), HasSubstr("a token is needed")); }));
  EXPECT_EQ(stranger.out(), "");
}

TEST_F(Access, AServerReachesItsPeersWithItsOwnCredentialsUnlessTheEnvironmentHasOthers) {
  const auto reach = [](const TestCluster& peer, const AccessOptions& access, const Variables& variables = {}) {
    RpcClient client(peer.servers(), Must(Connector::ForPeers(Environment(variables), access)));
    return TryOne(client, 0, kStatus, {}, std::chrono::minutes(1)).status();
  };
  const TestCluster mutual(1, WithTls({"--tls_ca", ca_.cert, "--token_file", full_}));
  const AccessOptions access{.tls = {FileContent(ca_.cert), FileContent(server_.cert), FileContent(server_.key)},
                             .token = "s3cret-full"};
  EXPECT_OK(reach(mutual, access));
  EXPECT_ERROR(reach(mutual, access, {{"EMBERPS_TOKEN_FILE", read_}}), kUnauthenticated, "the token is wrong");

  const Identity alone = Issue("alone");
  const TestCluster self_signed(1, {"--tls_cert", alone.cert, "--tls_key", alone.key});
  const AccessOptions own{.tls = {"", FileContent(alone.cert), FileContent(alone.key)}};
  EXPECT_OK(reach(self_signed, own));
  EXPECT_ERROR(reach(self_signed, own, {{"EMBERPS_TLS_CA", ca_.cert}}), kUnauthenticated, "does not vouch");
}

// A worker that took any of these for an outage would end with DEADLINE_EXCEEDED, minutes later.
TEST_F(Access, AMismatchOfTlsIsNamedAndNotRetried) {
  const TestCluster plain;
  const TestCluster secure(1, WithTls());
  const Variables trusting = {{"EMBERPS_TLS_CA", ca_.cert}};
  EXPECT_ERROR(ConnectWith(trusting, {.servers = plain.servers()}), kUnauthenticated, "it does not use TLS");
  EXPECT_ERROR(ConnectWith({}, {.servers = secure.servers()}), kUnauthenticated, "set EMBERPS_TLS_CA");
  EXPECT_ERROR(ConnectWith({{"EMBERPS_TLS_CA", Issue("other").cert}}, {.servers = secure.servers()}), kUnauthenticated,
               "does not vouch for it");
  const TestCluster misnamed(1, WithTls({"--listen", "127.0.0.2:0"}));
  EXPECT_ERROR(ConnectWith(trusting, {.servers = misnamed.servers()}), kUnauthenticated, "not for this host name");
}

TEST_F(Access, MutualTlsAdmitsOnlyClientsThatTheAuthorityVouchesFor) {
  TestCluster cluster(1, WithTls({"--tls_ca", ca_.cert}));
  const Options options{.servers = cluster.servers()};
  // A refusal looks like a server that is full, so a client keeps trying, and says what it suspects.
  Options brief = options;
  ASSERT_OK(brief.strategy.Set("rpc_deadline", int64_t{3000}));
  EXPECT_ERROR(ConnectWith({{"EMBERPS_TLS_CA", ca_.cert}}, brief), kDeadlineExceeded, "set EMBERPS_TLS_CERT");
  EXPECT_ERROR(ConnectWith(Showing(Issue("stranger")), brief), kDeadlineExceeded, "vouches for EMBERPS_TLS_CERT");

  Worker worker = Must(ConnectWith(Showing(Issue("client", ca_)), options));
  Trainer trainer = std::move(worker.Trainers(1).front());
  EXPECT_EQ(Must(CountOnce(worker, trainer)), 1);
  cluster.Kill(0);
  ASSERT_OK(cluster.RestartWithoutWaiting(0));
  EXPECT_EQ(Must(CountOnce(worker, trainer)), 2);
}

TEST_F(Access, LaunchGivesItsWorkersTheCredentials) {
  const Identity alone = Issue("alone");
  for (std::vector<std::string> flags :
       {WithTls({"--tls_ca", ca_.cert}), tokens_, {"--tls_cert", alone.cert, "--tls_key", alone.key}}) {
    flags.insert(flags.begin(), {"launch", "--num_servers", "2", "--cache_mb", "8"});
    flags.insert(flags.end(), {"--", ProgramPath("ps_ctl"), "status"});
    const ProgramResult admitted = RunProgram("ps_ctl", flags);
    EXPECT_EQ(admitted.exit_code, 0) << admitted;
    flags.insert(flags.end() - 2,
                 {"env", "EMBERPS_TOKEN_FILE=", "EMBERPS_TLS_CA=", "EMBERPS_TLS_CERT=", "EMBERPS_TLS_KEY="});
    EXPECT_THAT(RunProgram("ps_ctl", flags).err, HasSubstr("set EMBERPS_T"));
  }
}

TEST_F(Access, UnusableFilesAreRefusedByName) {
  ExpectRefusal({"--token_file", folder_.path() / "absent"}, "No such file");
  ExpectRefusal({"--token_file", folder_.path()}, "Is a directory");
  ExpectRefusal({"--token_file", folder_.Write("blank", " \n")}, "must hold one word");
  ExpectRefusal({"--read_token_file", folder_.Write("two", "s3cret\nmore")}, "--read_token_file");
  ExpectRefusal({"--token_file", folder_.Write("huge", std::string(2 << 20, 'x'))}, "larger than 1 MB");
  ExpectRefusal({"--token_file", full_, "--read_token_file", full_}, "the same token");
  ExpectRefusal({"--tls_cert", server_.cert}, "must be given together");
  ExpectRefusal({"--tls_ca", ca_.cert}, "--tls_ca needs --tls_cert");
  ExpectRefusal(WithTls({"--tls_cert", full_}), "holds no certificate");
  ExpectRefusal(WithTls({"--tls_ca", full_}), "holds no certificate");
  ExpectRefusal(WithTls({"--tls_key", server_.cert}), "holds no unencrypted private key");
  ExpectRefusal(WithTls({"--tls_key", ca_.key}), "is not the key of");
  ExpectRefusal({"--http", "7165"}, "http: \"7165\" is not HOST:PORT");
  EXPECT_ERROR(Connector::From(Environment({{"EMBERPS_TLS_CA", full_}})), kInvalidArgument, "EMBERPS_TLS_CA: ");
  EXPECT_ERROR(Connector::From(Environment({{"EMBERPS_TLS_CERT", server_.cert}, {"EMBERPS_TLS_KEY", server_.key}})),
               kInvalidArgument, "needs EMBERPS_TLS_CA");
}

TEST_F(Access, HandshakesThatClaimToBeLargeTakeLittleMemoryAndKeepNoClientOut) {
  const TestCluster cluster(1, WithTls());
  const RawClient first(cluster.servers()[0], {{"EMBERPS_TLS_CA", ca_.cert}});
  ASSERT_OK(first.Call("Status"));
  const int64_t before_kb = ProcessFigure(cluster.pid(0), "VmHWM");
  // A record with the start of a ClientHello of 131,000 bytes.
  using std::string_view_literals::operator""sv;
  constexpr std::string_view kHello = "\x16\3\1\0\6\1\1\xff\xb8\3\3"sv;
  std::vector<FileDescriptor> flood(900);
  for (FileDescriptor& connection : flood) {
    connection = ConnectSocket(cluster.servers()[0]);
    send(connection.get(), kHello.data(), kHello.size(), MSG_NOSIGNAL);
  }
  EXPECT_OK(RawClient(cluster.servers()[0], {{"EMBERPS_TLS_CA", ca_.cert}}).Call("Status"));
  if (IsSanitized(cluster.pid(0))) return;
  EXPECT_LT(ProcessFigure(cluster.pid(0), "VmHWM") - before_kb, 100 * std::ssize(flood));
}

TEST_F(Access, BeyondLoopbackNeedsTlsAndCredentialsOrInsecure) {
  if (RunProgram("/usr/bin/env", {"unshare", "--map-root-user", "--net", "true"}).exit_code != 0) {
    GTEST_SKIP() << "this user cannot make a network namespace";
  }
  const std::string everywhere = "--listen=0.0.0.0:0";
  for (const std::vector<std::string>& flags : {{everywhere},
                                                {"--listen=[::]:0"},
                                                {"--listen=127.0.0.1:0", "--http=0.0.0.0:0"},
                                                {everywhere, "--token_file=" + full_, "--noinsecure"},
                                                WithTls({everywhere})}) {
    EXPECT_THAT(std::string(StartApart(flags).message()),
                AllOf(HasSubstr("--tls_cert"), HasSubstr("--token_file"), HasSubstr("--insecure")));
  }
  EXPECT_OK(StartApart({everywhere, "--insecure"}));
  EXPECT_OK(StartApart({everywhere}, {{"EMBERPS_INSECURE", "1"}}));
  EXPECT_OK(StartApart({everywhere, "--config", folder_.Write("config", "insecure: true")}));
  EXPECT_ERROR(StartApart({everywhere, "--noinsecure"}, {{"EMBERPS_INSECURE", "1"}}), kUnavailable, "beyond loopback");
  EXPECT_ERROR(StartApart({everywhere}, {{"EMBERPS_INSECURE", "maybe"}}), kUnavailable, "must be 1 or 0");
  EXPECT_OK(StartApart(WithTls({everywhere, "--http=0.0.0.0:0", "--token_file", full_})));
  EXPECT_OK(StartApart(WithTls({everywhere, "--tls_ca", ca_.cert})));
}

}  // namespace
}  // namespace emberps
