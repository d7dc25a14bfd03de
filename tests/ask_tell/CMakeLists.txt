add_executable(ask-tell ask_tell.c)
target_link_libraries(ask-tell PRIVATE traind_core)
