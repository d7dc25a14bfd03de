# lib/tokenizer as a program, for tests/e2e/pretrained/test_tokenizers.py. It is never installed.
add_executable(tokenize tokenize.c)
target_link_libraries(tokenize PRIVATE traind_core)
