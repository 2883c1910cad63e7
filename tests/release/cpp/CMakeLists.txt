# Programs as a user of the release would write them. The check builds this folder by itself against an installation.
cmake_minimum_required(VERSION 3.25)
project(emberps_release_programs LANGUAGES CXX)

# The tree's own build adds this folder too, so that lint and editors know these files.
if(NOT TARGET emberps::worker)
  find_package(emberps 0.1 REQUIRED)
endif()
find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_executable(released_api ${sources})
target_link_libraries(released_api PRIVATE emberps::worker GTest::gmock_main)

add_executable(train_until_stopped train_until_stopped.cc)
target_link_libraries(train_until_stopped PRIVATE emberps::worker)
