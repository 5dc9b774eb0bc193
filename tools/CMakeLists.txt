# Runs during the build, and is not installed.
add_executable(page_types page_types.cc)
target_link_libraries(page_types PRIVATE probe_view)
# It finds the views by name, so the linker must keep them all.
set_target_properties(page_types PROPERTIES LINK_LIBRARY_OVERRIDE_probe_view_proto WHOLE_ARCHIVE)
set_target_properties(page_types PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
