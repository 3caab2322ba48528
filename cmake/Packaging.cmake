# `cmake --build build --target deb` makes build/patchfeed_VERSION_ARCH.deb: what `cmake --install` installs, and the
# component "debian", which is the service and the documents.
set(deploy ${PROJECT_SOURCE_DIR}/deploy)
set(only_in_deb COMPONENT debian EXCLUDE_FROM_ALL)
install(FILES ${deploy}/systemd/patchfeed.service DESTINATION lib/systemd/system ${only_in_deb})
install(FILES ${deploy}/systemd/patchfeed.default DESTINATION /etc/default RENAME patchfeed ${only_in_deb})
install(FILES ${deploy}/debian/copyright LICENSE README.md TYPE DOC ${only_in_deb})
install(DIRECTORY docs TYPE DOC ${only_in_deb})
install(FILES examples/reference.yaml DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples ${only_in_deb})

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL Unspecified debian)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
# Whatever the builder's umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PACKAGE_CONTACT "The patchfeed authors" CACHE STRING "The .deb's Maintainer, as Name <address>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "streams training patches out of volumes far larger than RAM")
set(CPACK_PACKAGE_DESCRIPTION "A daemon reads MRI, CT, microscopy and raster files as they are, and hands
batches to trainers through shared memory or gRPC, within one memory budget.
This package holds the daemon, the command line and the C++ client.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "hdf5-filter-plugin, mricron-data")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${deploy}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)

add_custom_target(deb COMMAND ${CMAKE_CPACK_COMMAND} WORKING_DIRECTORY ${PROJECT_BINARY_DIR} USES_TERMINAL)
add_dependencies(deb patchfeed patchfeed_cli patchfeed_io_library patchfeedd)
