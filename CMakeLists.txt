cmake_minimum_required(VERSION 3.22)
project(traind VERSION 0.1.0 DESCRIPTION "A training daemon for CPU servers" LANGUAGES C)

option(TRAIND_TESTS "Build the unit tests (needs Criterion)" OFF)
option(TRAIND_MPI "Use Open MPI, if it is installed, for jobs with several workers" ON)
option(TRAIND_WERROR "Treat warnings as errors" OFF)
set(TRAIND_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(lib)
add_subdirectory(daemon)
add_subdirectory(clients/web)
add_subdirectory(api)
add_subdirectory(clients/trainctl)
include(cmake/Package.cmake)

if(TRAIND_TESTS)
    add_subdirectory(tests/unit)
    add_subdirectory(tests/faults)
endif()

if(TRAIND_TESTS OR TRAIND_SANITIZE)
    add_subdirectory(tests/canary)
    add_subdirectory(tests/tokenize)
    add_subdirectory(tests/toy)
endif()
