# Compiler settings, and where the build puts its products.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Put this folder on PYTHONPATH to `import probe`.
set(PROBE_PYTHON_DIR ${PROJECT_BINARY_DIR}/python)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  # Clang 18 changed how some templates are mangled; the libraries are built by GCC.
  add_compile_options(-Wthread-safety -fclang-abi-compat=17 -Wno-nullability-completeness
                      "SHELL:-Xclang -fno-pch-timestamp")
else()
  add_compile_options(-Wno-dangling-else)  # Abseil's status macros set it off.
endif()
add_link_options(LINKER:--as-needed)
