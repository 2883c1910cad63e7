emberps_layer(emberps_storage PUBLIC emberps_config glog::glog PRIVATE PkgConfig::rocksdb)
