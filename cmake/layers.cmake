# Lets `target`, and whatever links it, include the current folder's headers by their path from the project's root.
# The root itself is on no include path, so an include that goes against the layering does not compile.
function(emberps_expose_headers target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/layers/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# Precompiles `header` with the current folder's flags, for the layers and tests of this folder and those below.
function(emberps_precompile target header)
  file(CONFIGURE OUTPUT ${target}.cc CONTENT "")
  add_library(${target} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${target}.cc)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_precompile_headers(${target} PRIVATE ${header})
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf PkgConfig::grpc ${ARGN})
  set(emberps_precompiled ${target} PARENT_SCOPE)
endfunction()

function(emberps_use_precompiled target)
  # g++ takes the header only with the macros that it was compiled with.
  target_compile_options(${target} PRIVATE ${grpc_CFLAGS_OTHER})
  target_precompile_headers(${target} REUSE_FROM ${emberps_precompiled})
endfunction()

# Usage: emberps_compile_alone(SOURCE... [OPTIONS FLAG...])
# Keeps sources out of the batches, and from the precompiled header: g++ can crash on one made with other flags.
function(emberps_compile_alone)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" OPTIONS)
  set_source_files_properties(${arg_UNPARSED_ARGUMENTS}
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "${arg_OPTIONS}")
endfunction()

# A static library of every .cc file in the current folder and below, except main.cc and the Python module.
function(emberps_layer target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(FILTER sources EXCLUDE REGEX "^(main\\.cc$|python/)")
  add_library(${target} STATIC ${sources})
  emberps_expose_headers(${target})
  emberps_use_precompiled(${target})
  target_link_libraries(${target} ${ARGN})
endfunction()

# For a library of what protoc generates.
function(emberps_generated target)
  # Two static variables have the same names in every file, so a batch renames them. Later releases may have more.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_UNIQUE_ID EMBERPS_FILE UNITY_BUILD_CODE_BEFORE_INCLUDE [[
#include <google/protobuf/generated_message_reflection.h>
#define EMBERPS_PASTE(a, b) a##b
#define EMBERPS_JOIN(a, b) EMBERPS_PASTE(a, b)
#define schemas EMBERPS_JOIN(schemas, EMBERPS_FILE)
#define file_default_instances EMBERPS_JOIN(instances, EMBERPS_FILE)]])
  if(Protobuf_VERSION VERSION_GREATER_EQUAL 3.22)
    set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  endif()
  # The build folder's name would keep ccache from serving the wheel from build/.
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_BINARY_DIR}/=)
  # It is not ours to lint.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # It only moves a few large strings, and compiles much faster this way.
  target_compile_options(${target} PRIVATE -O1 -w
    $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=address,undefined,fuzzer-no-link>)
endfunction()

# A library of the current folder's .proto files of those names, which describe other projects' services.
function(emberps_foreign_protos target)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  add_library(${target} STATIC)
  foreach(name ${ARGN})
    add_custom_command(
      OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
      COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} ${name}.proto
      DEPENDS ${name}.proto)
    target_sources(${target} PRIVATE ${generated}/${name}.pb.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC ${generated})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
  emberps_generated(${target})
endfunction()
