file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file ${files})
  cmake_path(GET file STEM name)
  add_test(NAME python.${name} COMMAND Python::Interpreter -m pytest --quiet ${file})
  # pytest ends with 5 if a whole file is skipped. The cost starts these long tests first.
  set_tests_properties(python.${name} PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python SKIP_RETURN_CODE 5 TIMEOUT 600 COST 100)
endforeach()
