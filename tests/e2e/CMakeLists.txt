emberps_tests(e2e_tests emberps_worker emberps_faults emberps_test_site)
target_compile_definitions(e2e_tests PRIVATE EMBERPS_CONFIG_EXAMPLES="${PROJECT_SOURCE_DIR}/config/examples")
add_dependencies(e2e_tests ps_server ps_ctl ps_train ps_bench)
