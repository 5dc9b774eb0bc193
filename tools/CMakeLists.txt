# Runs during the build, and is not installed.
add_executable(page_types page_types.cc)
target_link_libraries(page_types PRIVATE probe_view)
set_target_properties(page_types PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
