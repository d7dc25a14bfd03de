pkg_check_modules(DAEMON_DEPS REQUIRED IMPORTED_TARGET libsystemd libuv sqlite3)

file(GLOB sources CONFIGURE_DEPENDS *.c store/*.c)
add_library(traind_daemon STATIC ${sources})
target_include_directories(traind_daemon PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(traind_daemon PUBLIC traind_core PkgConfig::DAEMON_DEPS)

add_executable(traind cmd/traind.c)
target_link_libraries(traind PRIVATE traind_api)
install(TARGETS traind)

add_executable(traind-worker cmd/traind_worker.c cmd/progress_bar.c)
target_include_directories(traind-worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(traind-worker PRIVATE traind_public)
install(TARGETS traind-worker)
