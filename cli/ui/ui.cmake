# `probe ui`: its routes, and the page, which is compiled and then embedded in the program.

target_sources(probe_cli PRIVATE
  ui/call_routes.cc
  ui/calls_routes.cc
  ui/catalog.cc
  ui/completeness.cc
  ui/error_picture.cc
  ui/graph_json.cc
  ui/graph_routes.cc
  ui/graphs.cc
  ui/map_routes.cc
  ui/overview_routes.cc
  ui/monitor_routes.cc
  ui/records_routes.cc
  ui/request.cc
  ui/routes.cc
  ui/runs_routes.cc
  ui/step_verdicts.cc
  ui/ui.cc)

# Every file of ui/page/ is part of the page.
file(GLOB page_files CONFIGURE_DEPENDS ui/page/*)
find_program(PROBE_TSC tsc REQUIRED)
cmake_path(GET PROBE_TSC PARENT_PATH tsc_folder)
cmake_path(GET tsc_folder PARENT_PATH tsc_prefix)
set(page_modules ${PROBE_GENERATED_DIR}/page)
add_custom_command(
  OUTPUT ${PROBE_GENERATED_DIR}/page_assets.cc
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${page_modules}
  # conda's tsc finds the compiler through CONDA_PREFIX, and node through PATH.
  COMMAND ${CMAKE_COMMAND} -E env CONDA_PREFIX=${tsc_prefix}
          --modify PATH=path_list_prepend:${tsc_folder}
          ${PROBE_TSC} --project ${CMAKE_CURRENT_LIST_DIR}/page --outDir ${page_modules}
  COMMAND ${CMAKE_COMMAND} -DSOURCES=${CMAKE_CURRENT_LIST_DIR}/page -DMODULES=${page_modules}
          -DOUTPUT=${PROBE_GENERATED_DIR}/page_assets.cc -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${page_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Compiling the page"
  VERBATIM)
probe_library(probe_page SOURCES ${PROBE_GENERATED_DIR}/page_assets.cc)

find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
probe_library(probe_http SOURCES ui/http.cc DEPS absl::statusor absl::strings Threads::Threads)
target_include_directories(probe_http SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_compile_options(probe_http PRIVATE -O0)  # It serves one person, and compiles far sooner so.

target_link_libraries(probe_cli PRIVATE probe_http probe_page)
