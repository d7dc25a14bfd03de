# Builds files into a program. This file is also the script that writes them out as C.

# embed_files(TARGET SYMBOL NAME=PATH...) adds to TARGET the array `const struct embedded_file
# SYMBOL[]` of api/embedded.h.
function(embed_files target symbol)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
    list(TRANSFORM ARGN REPLACE "^[^=]*=(.*)" "\\1" OUTPUT_VARIABLE paths)
    add_custom_command(
        OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DSYMBOL=${symbol} "-DFILES=${ARGN}"
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        DEPENDS ${paths} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        COMMENT "Embedding ${symbol}"
        VERBATIM)
    target_sources(${target} PRIVATE ${output})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
    set(source "#include \"api/embedded.h\"\n\nconst struct embedded_file ${SYMBOL}[] = {\n")
    foreach(file IN LISTS FILES)
        string(REGEX MATCH "^([^=]*)=(.*)" file "${file}")
        set(name "${CMAKE_MATCH_1}")
        set(path "${CMAKE_MATCH_2}")
        file(SIZE "${path}" size)
        file(READ "${path}" bytes HEX)
        string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
        string(APPEND source "    {\"${name}\", \"${bytes}\", ${size}},\n")
    endforeach()
    file(WRITE ${OUTPUT} "${source}    {0},\n};\n")
endif()
