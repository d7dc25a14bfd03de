# The dashboard's files, the example specs and the system's Chart.js, as a library for the API.

include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

find_file(CHART_JS NAMES chart.umd.js chart.min.js
          PATHS /usr/share/javascript/chart.js /usr/local/share/javascript/chart.js
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "Chart.js 3, for the dashboard")
set(chart_js ${CHART_JS})
if(NOT CHART_JS)
    message(WARNING "Chart.js was not found, so the dashboard will have no charts. Install "
                    "libjs-chart.js, or set CHART_JS to its chart.min.js, and configure again.")
    set(chart_js ${CMAKE_CURRENT_BINARY_DIR}/no-chart.js)
    file(CONFIGURE OUTPUT ${chart_js} CONTENT "// Built without Chart.js.\n")
endif()

file(GLOB pages CONFIGURE_DEPENDS *.html *.css *.js *.svg)
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.json)
list(TRANSFORM pages REPLACE "^.*/(.*)$" "\\1=\\0")
list(TRANSFORM examples REPLACE "^.*/(.*)$" "examples/\\1=\\0")

add_library(traind_web STATIC)
target_include_directories(traind_web PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(traind_web PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # nothing to lint
embed_files(traind_web dashboard_files ${pages} ${examples} chart.min.js=${chart_js})
