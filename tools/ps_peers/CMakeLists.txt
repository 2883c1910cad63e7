# Only the comparison needs hiredis, so a build without it goes on.
pkg_check_modules(hiredis QUIET IMPORTED_TARGET hiredis)
if(NOT hiredis_FOUND)
  message(STATUS "ps_peers is left out: it needs libhiredis-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ps_peers EXCLUDE_FROM_ALL ${sources})
emberps_expose_headers(ps_peers)
# The same ids as ps_bench, and the store's way to open RocksDB.
target_include_directories(ps_peers PRIVATE $<TARGET_PROPERTY:ps_bench,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:emberps_storage,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(ps_peers PRIVATE emberps_tool_support PkgConfig::hiredis PkgConfig::rocksdb)
# The baselines get all that this CPU offers, so the program is not installed.
set_source_files_properties(floor.cc key_value_peer.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
