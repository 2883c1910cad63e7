emberps_tests(ps_train_tests emberps_train ZLIB::ZLIB)
