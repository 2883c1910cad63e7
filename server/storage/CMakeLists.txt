emberps_layer(emberps_storage PUBLIC emberps_config PkgConfig::glog PRIVATE PkgConfig::rocksdb)
