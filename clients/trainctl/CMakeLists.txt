pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.81)
pkg_check_modules(HASHES REQUIRED IMPORTED_TARGET gnutls>=3.7)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(trainctl ${sources})
target_link_libraries(trainctl PRIVATE traind_core PkgConfig::CURL PkgConfig::HASHES)
# It calls no kernel, and merely loading OpenBLAS would start a thread for each core.
target_link_options(trainctl PRIVATE LINKER:--as-needed)

install(TARGETS trainctl)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME trainctl)
