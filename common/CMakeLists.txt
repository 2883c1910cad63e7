emberps_layer(emberps_common
  PUBLIC emberps_proto absl::cord absl::flat_hash_map absl::flat_hash_set absl::status absl::statusor absl::strings
         absl::str_format absl::time Threads::Threads
  PRIVATE absl::synchronization PkgConfig::crypto PkgConfig::hwy PkgConfig::xxhash ZLIB::ZLIB ${CSV_LIBRARY})
# Highway includes each of these again for every SIMD target.
emberps_compile_alone(math/initializer.cc math/optimizer.cc math/vector_ops.cc)
# At -O2, g++ 12 leaves loops of unknown length scalar.
emberps_compile_alone(math/codec.cc OPTIONS -O3)
