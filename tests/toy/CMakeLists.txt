# traind with one more engine, for tests/e2e/training/test_toy_engine.py. It is never installed.
# Its table.c defines engine_types, so the linker does not take that of lib/engine from the library.
set(cmd ${PROJECT_SOURCE_DIR}/daemon/cmd)
add_executable(traind-toy stumps.c table.c ${cmd}/traind.c ${cmd}/heap.c)
target_link_libraries(traind-toy PRIVATE traind_api)
target_link_options(traind-toy PRIVATE $<TARGET_PROPERTY:traind,LINK_OPTIONS>)
