include(CMakePackageConfigHelpers)

file(GLOB sources CONFIGURE_DEPENDS *.c)

# The public API as objects, for programs in this tree, and as the library that is installed.
add_library(traind_public OBJECT ${sources})
target_include_directories(traind_public PUBLIC ../include)
target_link_libraries(traind_public PUBLIC traind_core)

add_library(libtraind SHARED)
target_link_libraries(libtraind PRIVATE traind_public)
target_link_options(libtraind PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(libtraind PROPERTIES OUTPUT_NAME traind EXPORT_NAME traind
                                           VERSION ${PROJECT_VERSION} SOVERSION 0)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/traind)
install(TARGETS libtraind EXPORT traind INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/traind TYPE INCLUDE)
install(EXPORT traind FILE traindConfig.cmake NAMESPACE traind:: DESTINATION ${package_dir})
write_basic_package_version_file(traindConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/traindConfigVersion.cmake DESTINATION ${package_dir})

# The prefix is found from the file's own place, since `cmake --install --prefix` may change it.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(traind.pc.in traind.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/traind.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
