# PROBE_SANITIZE=address (with undefined behaviour, and libFuzzer's coverage) or thread. Needs Clang.
# The libraries stay as they are; tests/sanitizers/ has what lets the two work together.

if(PROBE_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(-fsanitize=fuzzer-no-link)
  set(level -O1)  # For the fuzzers' speed.
elseif(PROBE_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  set(level -O0)  # The build takes far longer than the tests.
else()
  message(FATAL_ERROR "PROBE_SANITIZE must be address or thread, not ${PROBE_SANITIZE}")
endif()

set(CMAKE_CXX_FLAGS_RELEASE "${level} -DNDEBUG -gline-tables-only -fno-omit-frame-pointer")
add_compile_options(${sanitizers}
  "SHELL:-include ${PROJECT_SOURCE_DIR}/tests/sanitizers/plain_libraries.h")
add_link_options(${sanitizers})
# The kernels' source is the same for every vector width, and each width takes minutes to compile.
add_compile_definitions(HWY_COMPILE_ONLY_STATIC)

# Generated code is not ours to check, and would take a third of the build.
function(probe_leave_unsanitized)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE -fno-sanitize=all -O0 -g0)
  endforeach()
endfunction()
