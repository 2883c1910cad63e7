if(NOT CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  set(emberps_compiler ${CMAKE_CXX_COMPILER})
  # Its answer lacks the arguments in CXX, and would outlast the installation of a compiler.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  if(NOT emberps_compiler)
    emberps_missing("a C++ compiler")
  endif()
endif()
enable_language(C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Most of a compiler's time goes to the same headers, so a target's sources are compiled in batches. CMake leaves out
# a source that has flags of its own. These are plain variables, which a parent project's targets do not see.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  option(CMAKE_COMPILE_WARNING_AS_ERROR "Fail on a warning" ON)

  find_program(CCACHE ccache)
  if(CCACHE)
    # Without this sloppiness, ccache stores nothing that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
    # Clang would refuse a header from the cache for the age of its sources.
    add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endif()
endif()

# Designated initializers leave fields out on purpose. g++ 12 reports -Wrestrict falsely inside std::string.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# Clang 19 finds a deprecated call inside g++ 12's std::stable_sort.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
# From release 18 on, Clang names some templates otherwise than the g++ that built the system's Abseil.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  add_compile_options(-fclang-abi-compat=17)
endif()
# g++ takes a source in a batch for a header, where an anonymous namespace would be a mistake.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# A batch includes its sources by their full paths, which do not belong in the programs.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
# Row maths must give the same bits on every CPU, so the compiler may not fuse a multiply with an add.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition)
