# Planted faults. scripts/test requires each to fail under its sanitizer.

add_executable(canary-race race.c)
target_link_libraries(canary-race PRIVATE Threads::Threads)

if(TRAIND_TESTS)
    add_executable(canary-tests faults.c ../unit/leak_check.c)
    pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
    target_link_libraries(canary-tests PRIVATE PkgConfig::CRITERION)
endif()
