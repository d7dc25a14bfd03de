# The libFuzzer targets: a project of its own, for clang, which scripts/fuzz builds.
cmake_minimum_required(VERSION 3.22)
project(traind_fuzz VERSION 0.0.0 LANGUAGES C)

set(top ${PROJECT_SOURCE_DIR}/../..)
set(TRAIND_SANITIZE address,undefined,float-cast-overflow)
include(${top}/cmake/Compiler.cmake)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link)

find_package(PkgConfig REQUIRED)
include(${top}/cmake/Libraries.cmake)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)

file(GLOB_RECURSE library CONFIGURE_DEPENDS ${top}/lib/*.c)
list(FILTER library EXCLUDE REGEX "/lib/(kernels/fast|public)/")
add_library(parsers STATIC ${library} support.c tables.c json_mutator.c ${top}/api/query.c
            ${top}/daemon/config.c ${top}/daemon/host/log.c ${top}/daemon/host/machine.c
            ${top}/daemon/jobs/record.c ${top}/daemon/files/roots.c
            ${top}/clients/trainctl/setting.c)
target_include_directories(parsers PUBLIC ${top} ${top}/lib)
target_link_libraries(parsers PUBLIC ${core_libraries} PkgConfig::OPENBLAS m)

target_compile_definitions(parsers PRIVATE TRAIND_DEVICE_INTERFACE="")

# The fast kernels parse nothing, and would take most of the build's time.
target_compile_definitions(parsers PRIVATE kernels_avx512=kernels_plain kernels_avx2=kernels_plain
                           kernels_portable=kernels_plain
                           kernels_bfloat16_matmul_amx=plain_matmul_amx
                           kernels_bfloat16_matmul_dpbf16=plain_matmul_dpbf16)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE parsers -fsanitize=fuzzer)
endforeach()
