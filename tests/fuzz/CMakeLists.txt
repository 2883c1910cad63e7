# The fuzzers link only with clang, in the tree that `./dev fuzz` makes.
add_library(emberps_fuzzing STATIC fuzzer.cc mutate_message.cc)
emberps_expose_headers(emberps_fuzzing)
target_link_libraries(emberps_fuzzing PUBLIC emberps_test_support)
# Its branches say nothing about the product.
target_compile_options(emberps_fuzzing PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)

add_library(emberps_fuzzed_server STATIC fuzzed_server.cc sample_requests.cc)
emberps_use_precompiled(emberps_fuzzed_server)
target_link_libraries(emberps_fuzzed_server PUBLIC emberps_fuzzing emberps_service)

function(emberps_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  set_target_properties(${name}_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_bin)
  emberps_use_precompiled(${name}_fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE emberps_fuzzing ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

emberps_fuzzer(block emberps_storage)
emberps_fuzzer(checkpoint emberps_fuzzed_server)
emberps_fuzzer(import emberps_worker_core)
emberps_fuzzer(journal emberps_fuzzed_server)
emberps_fuzzer(request emberps_fuzzed_server)
emberps_fuzzer(training_data emberps_train)
