emberps_tests(rpc_tests emberps_rpc)
add_dependencies(rpc_tests ps_server ps_ctl)
