# probe_library(NAME [FOLDER folder] [SOURCES file...] DEPS target... [PRIVATE target...]
#               [PCH header...])
#
# A static library of the .cc files in FOLDER and below it, or of SOURCES if those are given. It can
# include the headers of that folder and those of its DEPS, and no others: each folder is reached
# through an include root that holds a link to it alone. An include that points the wrong way
# therefore does not compile. FOLDER is the current one by default.
function(probe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "SOURCES;DEPS;PRIVATE;PCH")
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${arg_FOLDER}/*.cc)
  endif()
  add_library(${name} STATIC ${arg_SOURCES})
  probe_include_own_folder(${name} PUBLIC ${arg_FOLDER})
  target_link_libraries(${name} PUBLIC ${arg_DEPS} PRIVATE ${arg_PRIVATE})
  if(arg_PCH)
    target_precompile_headers(${name} PRIVATE ${arg_PCH})
  endif()
endfunction()

# probe_include_own_folder(TARGET SCOPE [SUBFOLDER])
function(probe_include_own_folder target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX MATCH "^[^/]+" folder ${folder})
  string(JOIN / folder ${folder} ${ARGN})
  string(REPLACE / _ root ${folder})
  set(link ${PROJECT_BINARY_DIR}/include/${root}/${folder})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${link} SYMBOLIC)
  target_include_directories(${target} ${scope} ${PROJECT_BINARY_DIR}/include/${root})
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
