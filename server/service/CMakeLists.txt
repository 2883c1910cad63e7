emberps_layer(emberps_service
  PUBLIC emberps_member emberps_serving
  PRIVATE emberps_standard_proto PkgConfig::crypto PkgConfig::prometheus)
# Reflection serves this file's descriptor, which no code refers to.
target_link_options(emberps_service INTERFACE LINKER:--undefined=descriptor_table_emberps_5fv1_2fservice_2eproto)

emberps_foreign_protos(emberps_standard_proto health reflection)
