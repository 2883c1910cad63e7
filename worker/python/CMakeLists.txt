find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  emberps_missing("Python 3.10 or later with its headers")
endif()
find_package(pybind11 2.10 CONFIG REQUIRED)

pybind11_add_module(emberps_python MODULE NO_EXTRAS module.cc)
emberps_expose_headers(emberps_python)
target_link_libraries(emberps_python PRIVATE emberps::worker emberps_common)
target_compile_definitions(emberps_python PRIVATE EMBERPS_VERSION="${PROJECT_VERSION}")
# PyTorch and grpcio bring their own protobuf and gRPC, so the module exports its entry point alone.
target_link_options(emberps_python PRIVATE LINKER:--exclude-libs,ALL)
# The loader merges the template statics of two shared gRPCs, even of different versions, and conda's grpcio is one. So
# the module takes gRPC in whole where there are archives of it.
find_library(GRPC_ARCHIVE libgrpc.a HINTS ${grpc_LIBRARY_DIRS})
if(GRPC_ARCHIVE)
  cmake_path(GET GRPC_ARCHIVE PARENT_PATH folder)
  target_link_options(emberps_python PRIVATE
    LINKER:--whole-archive,${folder}/libgrpc++.a,${GRPC_ARCHIVE},--no-whole-archive,--as-needed)
  target_link_libraries(emberps_python PRIVATE ${grpc_STATIC_LIBRARIES})
endif()
add_dependencies(emberps_python ps_server ps_ctl ps_train)

# build/python holds the package as links to its source, for the tests.
set(package ${PROJECT_BINARY_DIR}/python/emberps)
set_target_properties(emberps_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/emberps emberps/*.py)
foreach(entry ${entries} torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/emberps/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/scripts/packages.txt ${package}/packages.txt SYMBOLIC)

if(SKBUILD)
  install(TARGETS emberps_python DESTINATION emberps COMPONENT python)
  install(TARGETS ps_server ps_ctl ps_train DESTINATION emberps/bin COMPONENT python)
  install(FILES ${PROJECT_SOURCE_DIR}/scripts/packages.txt DESTINATION emberps COMPONENT python)
endif()
