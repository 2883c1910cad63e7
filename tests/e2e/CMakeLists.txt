emberps_tests(e2e_tests emberps_worker emberps_faults)
set_source_files_properties(server_start_test.cc
  PROPERTIES COMPILE_DEFINITIONS EMBERPS_CONFIG_EXAMPLES="${PROJECT_SOURCE_DIR}/config/examples")
add_dependencies(e2e_tests ps_server ps_ctl ps_train ps_bench)
