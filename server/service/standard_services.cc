#include "server/service/standard_services.h"

#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <vector>

#include "common/text.h"
#include "health.pb.h"
#include "reflection.pb.h"

namespace emberps::server {
namespace {

using google::protobuf::DescriptorPool;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

constexpr const char* kOurService = "emberps.v1.ParameterServer";

HealthCheckResponse::ServingStatus HealthOf(const std::string& service, const std::function<bool()>& ready) {
  if (!service.empty() && service != kOurService) return HealthCheckResponse::SERVICE_UNKNOWN;
  return ready() ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
}

// The file, then all that it imports.
void AddFiles(const google::protobuf::FileDescriptor& first, ServerReflectionResponse& reply) {
  std::vector<const google::protobuf::FileDescriptor*> files = {&first};
  for (size_t next = 0; next < files.size(); ++next) {
    const google::protobuf::FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto description;
    file.CopyTo(&description);
    reply.mutable_file_descriptor_response()->add_file_descriptor_proto(description.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::ranges::count(files, file.dependency(i)) == 0) files.push_back(file.dependency(i));
    }
  }
}

ServerReflectionResponse Reflect(const ServerReflectionRequest& request) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  ServerReflectionResponse reply;
  reply.set_valid_host(request.host());
  *reply.mutable_original_request() = request;
  const google::protobuf::FileDescriptor* file = request.has_file_by_filename()
                                                     ? pool.FindFileByName(request.file_by_filename())
                                                     : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    AddFiles(*file, reply);
  } else if (request.has_list_services()) {
    for (const char* name : {kOurService, "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}) {
      reply.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    // No message has extensions.
    reply.mutable_all_extension_numbers_response()->set_base_type_name(request.all_extension_numbers_of_type());
  } else {
    reply.mutable_error_response()->set_error_code(static_cast<int>(absl::StatusCode::kNotFound));
    reply.mutable_error_response()->set_error_message("there is no such file, symbol or extension");
  }
  return reply;
}

}  // namespace

void AddStandardServices(Gate& gate, const std::function<bool()>& ready) {
  gate.Add<HealthCheckRequest, HealthCheckResponse>(
      "/grpc.health.v1.Health/Check", {.rights = Rights::kNone, .permits = nullptr},
      [ready](Call&, const HealthCheckRequest& request, HealthCheckResponse& reply) {
        reply.set_status(HealthOf(request.service(), ready));
        if (reply.status() != HealthCheckResponse::SERVICE_UNKNOWN) return absl::OkStatus();
        return absl::NotFoundError("there is no service " + Quoted(request.service()));
      });
  gate.Add<HealthCheckRequest, HealthCheckResponse>(
      "/grpc.health.v1.Health/Watch", {.rights = Rights::kNone, .kind = Gate::Kind::kWatch, .permits = nullptr},
      [ready](Call&, const HealthCheckRequest& request, HealthCheckResponse& reply) {
        reply.set_status(HealthOf(request.service(), ready));
        return absl::OkStatus();
      });
  gate.Add<ServerReflectionRequest, ServerReflectionResponse>(
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
      {.rights = Rights::kNone, .kind = Gate::Kind::kStream, .permits = nullptr},
      [](Call&, const ServerReflectionRequest& request, ServerReflectionResponse& reply) {
        reply = Reflect(request);
        return absl::OkStatus();
      });
}

}  // namespace emberps::server
