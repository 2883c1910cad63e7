emberps_layer(emberps_node PUBLIC emberps_job)
