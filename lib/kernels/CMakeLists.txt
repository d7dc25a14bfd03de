pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)

add_library(traind_kernels STATIC blas.c conv_memory.c kernels.c plain.c)
target_include_directories(traind_kernels PUBLIC ..)
target_link_libraries(traind_kernels PRIVATE PkgConfig::OPENBLAS Threads::Threads m)
