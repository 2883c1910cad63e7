add_subdirectory(storage)
add_subdirectory(table)
add_subdirectory(job)
add_subdirectory(node)
add_subdirectory(service)

add_executable(ps_server main.cc)
target_link_libraries(ps_server PRIVATE emberps_service)
