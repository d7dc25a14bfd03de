include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)

add_subdirectory(kernels)

file(GLOB sources CONFIGURE_DEPENDS
     base/*.c archive/*.c tokenizer/*.c pretrained/*.c pretrained/*/*.c params/*.c torch/*.c
     nn/*.c nn/*/*.c trees/*.c optim/*.c data/*.c data/*/*.c
     metrics/*.c engine/*.c engine/*/*.c engine/*/*/*.c device/*.c
     spec/*.c spec/*/*.c checkpoint/*.c train/*.c eval/*.c
     generate/*.c predict/*.c run/*.c sweep/*.c onnx/*.c)

# The trainer with its internal headers, for the daemon and the tests.
add_library(traind_core STATIC ${sources})
target_include_directories(traind_core PUBLIC .)
target_link_libraries(traind_core PUBLIC traind_kernels ${core_libraries} Threads::Threads m
                                        ${CMAKE_DL_LIBS})
set_property(SOURCE device/gpus.c PROPERTY COMPILE_DEFINITIONS ${device_interface})

# Only some builds of xxHash, and only for x86, choose their instructions at run time.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::CORE_DEPS)
check_symbol_exists(XXH3_64bits_update_dispatch xxh_x86dispatch.h HAVE_XXH_DISPATCH)
unset(CMAKE_REQUIRED_LIBRARIES)
if(HAVE_XXH_DISPATCH)
    target_compile_definitions(traind_core PRIVATE TRAIND_XXH_DISPATCH)
endif()

add_subdirectory(public)

add_executable(time-table EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/csv/time_table.c)
target_link_libraries(time-table PRIVATE traind_core)
