# What the programs, the CUDA module and its simulation share, and whether the module is built.

file(GLOB device_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/device/cuda/*.cu)

set(device_header ${PROJECT_SOURCE_DIR}/lib/device/device.h)
file(MD5 ${device_header} device_digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_header})
set(device_interface TRAIND_DEVICE_INTERFACE="${device_digest}")

# The driver cannot start under the sanitizers.
if(TRAIND_CUDA AND NOT TRAIND_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    include(CheckLanguage)
    check_language(CUDA)
    find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER)
    add_subdirectory(${PROJECT_SOURCE_DIR}/lib/device/cuda)
else()
    message(STATUS "Building without CUDA 12 or later: jobs on a GPU will be refused")
endif()
