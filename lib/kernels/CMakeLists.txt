pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas>=0.3.20)

file(GLOB plain_sources CONFIGURE_DEPENDS plain/*.c)
add_library(traind_kernels STATIC bfloat16.c blas.c conv_layout.c conv_tiling.c kernels.c
            ${plain_sources})
target_include_directories(traind_kernels PUBLIC ..)
target_link_libraries(traind_kernels PRIVATE traind_core PkgConfig::OPENBLAS Threads::Threads m)

file(GLOB fast_sources CONFIGURE_DEPENDS fast/*.c)

add_custom_target(fma-peak)

# Compiles sources of fast/ for one instruction set. kernels.c asks the processor for the same
# features.
function(add_kernels name sources)
    add_library(traind_kernels_${name} OBJECT ${sources})
    target_include_directories(traind_kernels_${name} PRIVATE ..)
    target_compile_definitions(traind_kernels_${name} PRIVATE KERNEL_SET="${name}")
    target_compile_options(traind_kernels_${name} PRIVATE ${ARGN})
    if(TRAIND_SANITIZE MATCHES "address" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
        # GCC 12 makes aligned vector stores to frames that this check has moved and misaligned.
        target_compile_options(traind_kernels_${name} PRIVATE --param=asan-use-after-return=0)
    endif()
    target_sources(traind_kernels PRIVATE $<TARGET_OBJECTS:traind_kernels_${name}>)
endfunction()

function(add_kernel_set name)
    add_kernels(${name} "${fast_sources}" ${ARGN})

    add_executable(fma-peak-${name} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels/fma_peak.c)
    target_include_directories(fma-peak-${name} PRIVATE ..)
    target_compile_options(fma-peak-${name} PRIVATE ${ARGN})
    target_link_libraries(fma-peak-${name} PRIVATE Threads::Threads m)
    add_dependencies(fma-peak fma-peak-${name})
endfunction()

add_kernel_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
    if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
        # GCC 12 parks pointers in vector registers, where they then wait behind the arithmetic.
        set_property(SOURCE fast/product.c fast/stack.c PROPERTY COMPILE_OPTIONS
                     -mtune-ctrl=^inter_unit_moves_to_vec,^inter_unit_moves_from_vec)
    endif()
    add_kernel_set(avx2 ${avx2_flags})
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
    add_kernel_set(avx512 ${avx512_flags})
    add_kernels(bfloat16 "fast/paired.c;fast/matmul_dpbf16.c;fast/matmul_amx.c" ${avx512_flags}
                -mavx512bf16 -mamx-tile -mamx-bf16)
endif()

add_executable(time-kernels EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels/time_kernels.c)
target_link_libraries(time-kernels PRIVATE traind_core)

add_executable(time-bfloat16 EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels/time_bfloat16.c)
target_link_libraries(time-bfloat16 PRIVATE traind_core)
