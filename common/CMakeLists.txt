emberps_layer(emberps_common
  PUBLIC emberps_proto absl::cord absl::flat_hash_map absl::flat_hash_set absl::status absl::statusor absl::strings
         absl::str_format absl::time Threads::Threads
  PRIVATE PkgConfig::hwy PkgConfig::xxhash ZLIB::ZLIB)
# Highway includes each of these again for every SIMD target.
set_source_files_properties(math/initializer.cc math/optimizer.cc math/vector_ops.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# At -O2, g++ 12 leaves loops of unknown length scalar.
set_source_files_properties(math/codec.cc PROPERTIES COMPILE_OPTIONS -O3)
