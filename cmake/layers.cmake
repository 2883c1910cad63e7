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

# A static library of every .cc file in the current folder and below, except main.cc and the Python module.
function(emberps_layer target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(FILTER sources EXCLUDE REGEX "^(main\\.cc$|python/)")
  add_library(${target} STATIC ${sources})
  emberps_expose_headers(${target})
  target_link_libraries(${target} ${ARGN})
endfunction()

# For a library of what protoc generates.
function(emberps_generated target)
  # Its static variables have the same names in every file.
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  # It only moves a few large strings, and compiles much faster this way.
  target_compile_options(${target} PRIVATE -O1 -w
    $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=address,undefined,fuzzer-no-link>)
endfunction()
