# `cmake --install`, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS ps_server ps_ctl ps_train ps_bench)
install(TARGETS emberps_worker_shared EXPORT emberps INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY worker/include/emberps TYPE INCLUDE)
install(DIRECTORY proto DESTINATION ${CMAKE_INSTALL_DATADIR}/emberps FILES_MATCHING PATTERN *.proto)
install(DIRECTORY docs/ TYPE DOC)
install(DIRECTORY config/examples TYPE DOC)
install(FILES deploy/systemd/emberps@.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME emberps.conf)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/emberps)
install(EXPORT emberps NAMESPACE emberps:: FILE emberps-targets.cmake DESTINATION ${package_dir})
# A program written for an earlier release still compiles.
write_basic_package_version_file(emberps-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/emberps-config.cmake ${PROJECT_BINARY_DIR}/emberps-config-version.cmake DESTINATION ${package_dir})

# The paths in the pkg-config file start from its own place, so that any --prefix works.
file(RELATIVE_PATH includedir_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/emberps.pc.in emberps.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/emberps.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Ember developers")
set(CPACK_PACKAGE_DESCRIPTION "The servers, the command-line tools, and the C++ worker library with its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libabsl-dev)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
  ${PROJECT_SOURCE_DIR}/deploy/systemd/postinst ${PROJECT_SOURCE_DIR}/deploy/systemd/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
