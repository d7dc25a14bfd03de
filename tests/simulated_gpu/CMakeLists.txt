# The CUDA module with its kernels compiled for the host; see platform.cpp. Tests put its folder in
# LD_LIBRARY_PATH.
enable_language(CXX)

set_source_files_properties(${device_kernels} PROPERTIES LANGUAGE CXX)
add_library(simulated-gpu MODULE platform.cpp ${device_kernels})
target_include_directories(simulated-gpu PRIVATE . ${PROJECT_SOURCE_DIR}/lib/device/cuda
                                                 ${PROJECT_SOURCE_DIR}/lib)
target_compile_definitions(simulated-gpu PRIVATE ${device_interface})
target_compile_options(simulated-gpu PRIVATE -O2 -g1 -Wall -Wextra -Wno-unknown-pragmas -UNDEBUG
                       $<$<BOOL:${TRAIND_WERROR}>:-Werror>)
set_target_properties(simulated-gpu PROPERTIES
    CXX_STANDARD 17
    CXX_VISIBILITY_PRESET hidden
    OUTPUT_NAME traind-cuda
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/simulated-gpu)
