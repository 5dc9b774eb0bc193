# probe_library(NAME SOURCES file... DEPS target... [PCH header...])
#
# A static library that can include its own top-level folder's headers and those of its DEPS, and
# no others: each folder is reached through an include root that holds a link to it alone. An
# include that points the wrong way therefore does not compile.
function(probe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS;PCH")
  add_library(${name} STATIC ${arg_SOURCES})
  probe_include_own_folder(${name} PUBLIC)
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
  if(arg_PCH)
    target_precompile_headers(${name} PRIVATE ${arg_PCH})
  endif()
endfunction()

function(probe_include_own_folder target scope)
  file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX MATCH "^[^/]+" folder ${relative})
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# An extension module of the `probe` package.
function(probe_python_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  probe_include_own_folder(${name} PRIVATE)
  target_link_libraries(${name} PRIVATE probe::torch_python)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROBE_PYTHON_DIR}/probe)
endfunction()

# probe_generate_proto(OUT_SOURCES FILES proto... [GRPC]) compiles protos, given relative to ROOT.
function(probe_generate_proto out)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GRPC" "ROOT" "FILES")
  
  file(MAKE_DIRECTORY ${PROBE_GENERATED_DIR})
  foreach(file ${arg_FILES})
    string(REGEX REPLACE "\\.proto$" "" stem ${PROBE_GENERATED_DIR}/${file})
    if(arg_GRPC)
      string(APPEND stem .grpc)
      set(flags --grpc_out=${PROBE_GENERATED_DIR}
                --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    else()
      set(flags --cpp_out=${PROBE_GENERATED_DIR})
    endif()
    add_custom_command(
      OUTPUT ${stem}.pb.cc ${stem}.pb.h
      COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto -I${arg_ROOT} ${flags}
              --dependency_out=${stem}.d ${arg_ROOT}/${file}
      DEPENDS ${arg_ROOT}/${file}
      DEPFILE ${stem}.d)
    list(APPEND sources ${stem}.pb.cc)
  endforeach()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

set(PROBE_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)

# Precompiled headers. They cut the build and the lint to a fraction.
set(PROBE_PCH_BASE <filesystem> <absl/status/status_macros.h> <absl/status/statusor.h>
    <absl/strings/str_cat.h> <absl/strings/str_format.h> <absl/container/flat_hash_map.h>
    <probe/v1/verdict.pb.h>)
set(PROBE_PCH_GRPC ${PROBE_PCH_BASE} <grpcpp/grpcpp.h>)
