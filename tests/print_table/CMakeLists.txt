# The table readers as a program, for tests/e2e/tables/test_parquet.py. It is never installed.
add_executable(print-table print_table.c)
target_link_libraries(print-table PRIVATE traind_core)
