# Language level, warnings and sanitizers for every target.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# No NDEBUG: assertions stay on in every build.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")

add_compile_definitions(_GNU_SOURCE TRAIND_VERSION="${PROJECT_VERSION}")

# A multiply and an add are fused only where the source says so, or a run's bits would depend on
# what the optimiser happened to inline.
set(c_options -ffp-contract=off -fno-math-errno)
list(APPEND c_options -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes
                      -Wmissing-prototypes -Wno-missing-field-initializers)
if(TRAIND_WERROR)
    list(APPEND c_options -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")

if(TRAIND_SANITIZE)
    add_compile_options(-fsanitize=${TRAIND_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${TRAIND_SANITIZE})
endif()
