emberps_layer(emberps_config PUBLIC emberps_common absl::flags PRIVATE absl::flags_reflection PkgConfig::crypto)
set_source_files_properties(command_line.cc PROPERTIES COMPILE_DEFINITIONS EMBERPS_VERSION="${PROJECT_VERSION}")
# Objects of their own, which only ps_server links: the tools have flags of the same names.
set_source_files_properties(cluster_flags.cc server_flags.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
