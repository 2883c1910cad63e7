emberps_tests(common_tests emberps_common PkgConfig::hwy ZLIB::ZLIB)
