# Tools and tests may link the core. Users link emberps::worker, and see only include/.
emberps_layer(emberps_worker_core PUBLIC emberps_rpc)
target_include_directories(emberps_worker_core PUBLIC include)

add_library(emberps_worker INTERFACE)
add_library(emberps::worker ALIAS emberps_worker)
target_include_directories(emberps_worker INTERFACE include)
target_compile_features(emberps_worker INTERFACE cxx_std_20)
target_link_libraries(emberps_worker INTERFACE absl::status absl::statusor $<LINK_ONLY:emberps_worker_core>)

# What an installation calls emberps::worker. Being shared, it spares its users our other dependencies' headers.
if(EMBERPS_INSTALL)
  add_library(emberps_worker_shared SHARED $<TARGET_OBJECTS:emberps_worker_core>)
  set_target_properties(emberps_worker_shared PROPERTIES
    EXPORT_NAME worker
    OUTPUT_NAME emberps_worker
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_compile_features(emberps_worker_shared PUBLIC cxx_std_20)
  target_link_libraries(emberps_worker_shared PUBLIC absl::status absl::statusor PRIVATE emberps_worker_core)
  target_link_options(emberps_worker_shared
    PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
endif()
