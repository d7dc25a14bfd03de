add_library(traind_kernels INTERFACE)
