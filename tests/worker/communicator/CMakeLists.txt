# A program of its own, so that ThreadSanitizer's build needs no other tests of the worker.
emberps_tests(communicator_tests emberps_worker_core)
add_dependencies(communicator_tests ps_server)
