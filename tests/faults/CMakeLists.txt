# Preloaded into the daemon by tests/e2e/support/faults.py.
add_library(faults MODULE faults.c)
set_target_properties(faults PROPERTIES
    C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
