# Defines probe_cli11: CLI11 compiled once, and not in each file that declares flags.

find_package(CLI11 CONFIG REQUIRED)
set(parts App Argv Config Encoding ExtraValidators Formatter Option Split StringTools TypeTools
          Validators)
list(TRANSFORM parts REPLACE ".+" "#include <CLI/impl/\\0_inl.hpp>\n")
string(JOIN "" text ${parts})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cli11.cc CONTENT "${text}")
add_library(probe_cli11 STATIC ${PROJECT_BINARY_DIR}/cli11.cc)
target_link_libraries(probe_cli11 PUBLIC CLI11::CLI11)
target_compile_definitions(probe_cli11 PUBLIC CLI11_COMPILE)
target_compile_options(probe_cli11 PRIVATE -w -O0)
