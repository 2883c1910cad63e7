emberps_layer(emberps_etcd PUBLIC emberps_config PRIVATE emberps_etcd_proto emberps_rpc PkgConfig::ssl PkgConfig::crypto)

emberps_foreign_protos(emberps_etcd_proto etcd)
