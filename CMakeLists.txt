cmake_minimum_required(VERSION 3.25)
project(emberps VERSION 0.2.0 DESCRIPTION "A parameter server for large embedding tables" LANGUAGES NONE)

option(EMBERPS_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(EMBERPS_BUILD_PYTHON "Build the Python package" OFF)
option(EMBERPS_BUILD_PEERS "Build ps_peers, which measures other stores for comparison" OFF)
option(EMBERPS_INSTALL "Define what `cmake --install` and `cpack` hold" ${PROJECT_IS_TOP_LEVEL})

include(cmake/missing.cmake)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)
emberps_precompile(emberps_headers cmake/precompiled.h)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(config)
add_subdirectory(rpc)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(tools)

if(EMBERPS_BUILD_PYTHON)
  add_subdirectory(worker/python)
endif()

if(EMBERPS_INSTALL)
  include(cmake/install.cmake)
endif()

if(EMBERPS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
