# The CUDA module. No program links it: lib/device/gpus.c loads it for a job that asks for a GPU.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # a newer GPU compiles the latter's PTX as it loads
endif()
enable_language(CUDA)

file(GLOB platform CONFIGURE_DEPENDS platform/*.cu)
add_library(traind-cuda MODULE ${device_kernels} ${platform})
target_include_directories(traind-cuda PRIVATE . platform ${PROJECT_SOURCE_DIR}/lib)
target_compile_definitions(traind-cuda PRIVATE ${device_interface})
target_compile_options(traind-cuda PRIVATE --extended-lambda -Xcompiler=-Wall,-Wextra
                       $<$<BOOL:${TRAIND_WERROR}>:-Werror=all-warnings>)
target_link_libraries(traind-cuda PRIVATE CUDA::cublasLt)
set_target_properties(traind-cuda PROPERTIES
    CUDA_STANDARD 17
    CUDA_VISIBILITY_PRESET hidden
    EXPORT_COMPILE_COMMANDS OFF # clang-tidy reads the kernels as tests/simulated_gpu builds them
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})

# It is installed only when asked for, so the package gains no dependency.
install(TARGETS traind-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda
                            EXCLUDE_FROM_ALL)
