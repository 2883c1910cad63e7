emberps_layer(emberps_train PUBLIC emberps_worker emberps_common PRIVATE emberps_worker_core Eigen3::Eigen)
# At -O2, g++ 12 leaves loops of unknown length scalar.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  emberps_compile_alone(data/encoder.cc model/model.cc model/penalty.cc parameter_store.cc
    OPTIONS -ftree-vectorize -fvect-cost-model=dynamic)
endif()

add_executable(ps_train main.cc)
target_link_libraries(ps_train PRIVATE emberps_train emberps_config)
