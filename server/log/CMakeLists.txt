emberps_layer(emberps_log PUBLIC emberps_job)
