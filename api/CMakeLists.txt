pkg_check_modules(API_DEPS REQUIRED IMPORTED_TARGET libmicrohttpd gnutls)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(traind_api STATIC ${sources})
target_link_libraries(traind_api PUBLIC traind_daemon PkgConfig::API_DEPS)
target_link_libraries(traind_api PRIVATE traind_web)
