# This library runs programs but does not depend on them: a test program names those it runs with add_dependencies.
emberps_layer(emberps_test_support PUBLIC emberps_rpc emberps_tool_support GTest::gmock)
target_compile_definitions(emberps_test_support PRIVATE EMBERPS_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
