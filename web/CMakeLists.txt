# What `probe ui` serves: its routes, and the page, which is compiled and embedded in the program.

# Every file of page/ is part of the page.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
find_program(PROBE_TSC tsc REQUIRED)
cmake_path(GET PROBE_TSC PARENT_PATH tsc_folder)
cmake_path(GET tsc_folder PARENT_PATH tsc_prefix)
set(page_modules ${PROBE_GENERATED_DIR}/page)
set(page_types ${PROBE_GENERATED_DIR}/answers.d.ts)
file(GLOB views CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/proto ${PROJECT_SOURCE_DIR}/proto/probe/view/*.proto)
add_custom_command(OUTPUT ${page_types} COMMAND page_types ${page_types} ${views} DEPENDS page_types)
# The page's own settings, and the generated types of its answers.
file(CONFIGURE OUTPUT tsconfig.json CONTENT [[{
  "extends": "@CMAKE_CURRENT_LIST_DIR@/page/tsconfig.json",
  "include": ["@CMAKE_CURRENT_LIST_DIR@/page", "@page_types@"]
}]] @ONLY)
add_custom_command(
  OUTPUT ${PROBE_GENERATED_DIR}/page_assets.cc
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${page_modules}
  # conda's tsc finds the compiler through CONDA_PREFIX, and node through PATH.
  COMMAND ${CMAKE_COMMAND} -E env CONDA_PREFIX=${tsc_prefix}
          --modify PATH=path_list_prepend:${tsc_folder}
          ${PROBE_TSC} --project ${CMAKE_CURRENT_BINARY_DIR} --outDir ${page_modules}
  COMMAND ${CMAKE_COMMAND} -DSOURCES=${CMAKE_CURRENT_LIST_DIR}/page -DMODULES=${page_modules}
          -DOUTPUT=${PROBE_GENERATED_DIR}/page_assets.cc -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${page_files} ${page_types} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Compiling the page"
  VERBATIM)
probe_library(probe_page SOURCES ${PROBE_GENERATED_DIR}/page_assets.cc)

find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
probe_library(probe_http SOURCES http.cc DEPS absl::statusor absl::strings Threads::Threads)
target_include_directories(probe_http SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_compile_options(probe_http PRIVATE -O0)  # It serves one person, and compiles far sooner so.

file(GLOB routes CONFIGURE_DEPENDS *.cc)
list(FILTER routes EXCLUDE REGEX "/http\\.cc$")
probe_library(probe_web SOURCES ${routes}
  DEPS probe_runs
  PRIVATE probe_http probe_page
  PCH ${PROBE_PCH_GRPC} <probe/v1/query.pb.h> <probe/view/page_calls.pb.h>)
