emberps_layer(emberps_service
  PUBLIC emberps_member emberps_serving
  PRIVATE emberps_standard_proto PkgConfig::crypto PkgConfig::prometheus)
# Reflection serves this file's descriptor, which no code refers to.
target_link_options(emberps_service INTERFACE LINKER:--undefined=descriptor_table_emberps_5fv1_2fservice_2eproto)

# The messages of gRPC's health and reflection services.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(emberps_standard_proto STATIC)
foreach(name grpc/health/v1/health grpc/reflection/v1alpha/reflection)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
    COMMAND protobuf::protoc -I${GRPC_PROTO_DIR} --cpp_out=${generated} ${GRPC_PROTO_DIR}/${name}.proto
    DEPENDS ${GRPC_PROTO_DIR}/${name}.proto)
  target_sources(emberps_standard_proto PRIVATE ${generated}/${name}.pb.cc)
endforeach()
target_include_directories(emberps_standard_proto SYSTEM PUBLIC ${generated})
target_link_libraries(emberps_standard_proto PUBLIC protobuf::libprotobuf)
emberps_generated(emberps_standard_proto)
