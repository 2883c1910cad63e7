cmake_minimum_required(VERSION 3.25)
project(emberps_examples LANGUAGES CXX)

# With add_subdirectory or FetchContent, the target is there already.
if(NOT TARGET emberps::worker)
  find_package(emberps 0.1 REQUIRED)
endif()

add_executable(regression regression.cc)
target_link_libraries(regression PRIVATE emberps::worker)
