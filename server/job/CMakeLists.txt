emberps_layer(emberps_job PUBLIC emberps_table)
