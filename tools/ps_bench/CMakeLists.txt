file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ps_bench ${sources})
emberps_expose_headers(ps_bench)
target_link_libraries(ps_bench PRIVATE emberps_tool_support emberps_worker_core)

add_subdirectory(portable)
