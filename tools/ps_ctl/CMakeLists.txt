file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ps_ctl ${sources})
emberps_expose_headers(ps_ctl)
target_link_libraries(ps_ctl PRIVATE emberps_tool_support emberps_worker_core)
