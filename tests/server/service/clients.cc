#include "tests/server/service/clients.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <numeric>

#include "config/addresses.h"

namespace emberps {

RawClient::RawClient(const std::string& address, const Variables& variables)
    : connector_(Must(Connector::From(Environment(variables)))), channel_(connector_.Open(address)) {}

absl::StatusOr<std::string> RawClient::Call(const std::string& method, const std::string& request) const {
  grpc::ClientContext context;
  connector_.Prepare(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  const grpc::Slice slice(request);
  const std::string path = method.starts_with('/') ? method : "/emberps.v1.ParameterServer/" + method;
  grpc::CompletionQueue queue;
  grpc::ByteBuffer reply;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, path, grpc::ByteBuffer(&slice, 1), &queue);
  call->StartCall();
  call->Finish(&reply, &status, &reply);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  EMBER_RETURN_IF_ERROR(connector_.Outcome(status, context));
  grpc::Slice whole;
  if (!reply.DumpToSingleSlice(&whole).ok()) return absl::InternalError("there is no reply");
  return std::string(reinterpret_cast<const char*>(whole.begin()), whole.size());
}

absl::StatusOr<Worker> ConnectWith(const Variables& variables, const Options& options) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  absl::StatusOr<Worker> worker = Worker::Connect(options);
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return worker;
}

absl::StatusOr<float> CountOnce(Worker& worker, Trainer& trainer, size_t count) {
  constexpr size_t kDim = 16;
  EMBER_ASSIGN_OR_RETURN(
      const SparseTable table,
      worker.OpenSparse({.name = "counters", .dim = kDim, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  std::vector<uint64_t> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<float> values(count * kDim, -1);
  EMBER_RETURN_IF_ERROR(trainer.Push(table, ids, values));
  EMBER_RETURN_IF_ERROR(trainer.Step());
  EMBER_RETURN_IF_ERROR(worker.Flush());
  EMBER_RETURN_IF_ERROR(table.Lookup(ids, values));
  return values.back();
}

FileDescriptor ConnectSocket(const std::string& address) {
  FileDescriptor connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 60};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in target{.sin_family = AF_INET,
                           .sin_port = htons(Must(ParseAddress(address)).port),
                           .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) != 0) {
    RequireOk(absl::ErrnoToStatus(errno, "cannot connect to " + address));
  }
  return connection;
}

std::string HttpAddress(const TestCluster& cluster) {
  const std::string log = cluster.log(0);
  const size_t start = log.rfind("http://") + std::strlen("http://");
  return log.substr(start, log.find('/', start) - start);
}

std::string HttpGet(const TestCluster& cluster, const std::string& path, const std::string& method) {
  const FileDescriptor connection = ConnectSocket(HttpAddress(cluster));
  const std::string request = absl::StrCat(method, " ", path, " HTTP/1.0\r\n\r\n");
  send(connection.get(), request.data(), request.size(), MSG_NOSIGNAL);
  return ReceiveAll(connection);
}

std::string ReceiveAll(const FileDescriptor& connection) {
  std::string answer;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = recv(connection.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    answer.append(buffer.data(), size);
  }
  return answer;
}

double Metric(const TestCluster& cluster, const std::string& series) {
  const std::string page = HttpGet(cluster, "/metrics");
  const size_t start = page.find("\n" + series + " ");
  if (start == std::string::npos) RequireOk(absl::NotFoundError(series + " is not in " + page));
  return std::stod(page.substr(start + series.size() + 2));
}

bool IsSanitized(pid_t pid) { return ProcessFigure(pid, "VmSize") > int64_t{1} << 30; }

}  // namespace emberps
