# What is installed beside the programs, and the Debian package that `cpack` makes of it all.

install(FILES systemd/traind.service systemd/traind.socket DESTINATION lib/systemd/system)
install(FILES systemd/traind.sysusers DESTINATION lib/sysusers.d RENAME traind.conf)
install(FILES man/traind.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES man/traind-worker.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES README.md systemd/traind.conf TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
install(DIRECTORY clients/grafana clients/python TYPE DOC PATTERN __pycache__ EXCLUDE)

# Only the package writes outside the prefix, since only dpkg spares an operator's edits.
install(FILES systemd/traind.conf DESTINATION /etc/traind COMPONENT conffiles EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS
    ${PROJECT_BINARY_DIR} traind ALL / ${PROJECT_BINARY_DIR} traind conffiles /)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The traind maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "traind takes JSON jobs over HTTP, schedules them onto its threads, and saves
and scores their checkpoints. Jobs go on by themselves after a crash.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "init-system-helpers, procps, systemd | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
