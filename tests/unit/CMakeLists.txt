pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion>=2.4)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(unit-tests ${sources} ${PROJECT_SOURCE_DIR}/daemon/jobs/policy.c)
target_include_directories(unit-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(unit-tests PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(unit-tests PRIVATE traind_public PkgConfig::CRITERION)

# For scripts/check-arm.
add_library(qemu-exec MODULE qemu/exec.c)
