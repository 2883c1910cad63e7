find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product, and compile in half the time unoptimized.
add_compile_options(-O0)
# Every test program is linked again after an edit, and gold does that in a fraction of the time.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold EMBERPS_HAS_GOLD)
add_link_options($<$<BOOL:${EMBERPS_HAS_GOLD}>:-fuse-ld=gold>)
# CMake would give libraries -fPIC and programs -fPIE, and one precompiled header cannot serve both.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
emberps_precompile(emberps_test_headers ${PROJECT_SOURCE_DIR}/cmake/precompiled_for_tests.h GTest::gmock)

# One test program of every .cc file in the current folder, linked with the other arguments. Its name is the label of
# its tests.
function(emberps_tests target)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_bin)
  emberps_expose_headers(${target})
  emberps_use_precompiled(${target})
  target_link_libraries(${target} PRIVATE emberps_test_support GTest::gmock_main ${ARGN})
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS ${target})
endfunction()

foreach(folder support faults site common config rpc server worker worker/communicator worker/serving
               tools/ps_ctl tools/ps_train e2e)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
add_subdirectory(release/cpp EXCLUDE_FROM_ALL)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/examples)
if(EMBERPS_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_subdirectory(python)
endif()
