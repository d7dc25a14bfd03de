pkg_check_modules(DAEMON_DEPS REQUIRED IMPORTED_TARGET libsystemd>=249 libuv>=1.43 sqlite3>=3.37)
pkg_check_modules(WEBHOOK_DEPS REQUIRED IMPORTED_TARGET libcurl>=7.81 gnutls>=3.7)

if(TRAIND_MPI)
    pkg_check_modules(MPI IMPORTED_TARGET ompi-c>=4.1)
endif()
if(NOT MPI_FOUND OR NOT TRAIND_MPI)
    message(STATUS "Building without Open MPI: jobs with several workers will be refused")
endif()
set(has_mpi $<AND:$<BOOL:${TRAIND_MPI}>,$<BOOL:${MPI_FOUND}>>)

# Only traind-worker is built from these, so that the daemon never loads MPI.
set(worker_sources workers/worker_main.c workers/mpi_world.c)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
     *.c files/*.c host/*.c jobs/*.c models/*.c notify/*.c planning/*.c store/*.c sweeps/*.c
     workers/*.c)
list(REMOVE_ITEM sources ${worker_sources})
add_library(traind_daemon STATIC ${sources})
target_include_directories(traind_daemon PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(traind_daemon PUBLIC traind_core PkgConfig::DAEMON_DEPS PkgConfig::WEBHOOK_DEPS)
target_compile_definitions(traind_daemon PUBLIC TRAIND_MPI=${has_mpi})

add_executable(traind cmd/traind.c)
target_link_libraries(traind PRIVATE traind_api)
install(TARGETS traind)

add_executable(traind-worker cmd/traind_worker.c cmd/progress_bar.c ${worker_sources})
target_link_libraries(traind-worker PRIVATE traind_public traind_daemon
                                            $<${has_mpi}:PkgConfig::MPI>)
install(TARGETS traind-worker)

# Our programs measure their heap; see cmd/heap.c.
foreach(program traind traind-worker)
    target_sources(${program} PRIVATE cmd/heap.c)
    target_link_options(${program} PRIVATE
        "LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=free")
endforeach()
