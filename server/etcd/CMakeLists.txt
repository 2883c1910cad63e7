emberps_layer(emberps_etcd PUBLIC emberps_config PRIVATE emberps_etcd_proto emberps_rpc PkgConfig::ssl PkgConfig::crypto)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/etcd.pb.cc ${generated}/etcd.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} ${CMAKE_CURRENT_SOURCE_DIR}/etcd.proto
  DEPENDS etcd.proto)
add_library(emberps_etcd_proto STATIC ${generated}/etcd.pb.cc)
target_include_directories(emberps_etcd_proto SYSTEM PUBLIC ${generated})
target_link_libraries(emberps_etcd_proto PUBLIC protobuf::libprotobuf)
emberps_generated(emberps_etcd_proto)
