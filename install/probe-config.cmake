# find_package(probe) defines probe::client, for a trainer written in C++: see <probe/client.h>.
#
# It is compiled in your project, against your libtorch: the target `torch` if find_package(Torch)
# came first, and otherwise probe::torch, which is made of the folder PROBE_TORCH_DIR.

if(TARGET probe::client)
  return()
endif()
get_filename_component(probe_prefix ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)

if(TARGET torch)
  set(probe_torch torch)
elseif(PROBE_TORCH_DIR)
  include(${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake)
  set(probe_torch probe::torch)
else()
  set(probe_FOUND FALSE)
  set(probe_NOT_FOUND_MESSAGE
      "Call find_package(Torch) first, or set PROBE_TORCH_DIR to the folder of libtorch.")
  return()
endif()

add_library(probe_client STATIC EXCLUDE_FROM_ALL ${probe_prefix}/share/probe/src/client.cc)
add_library(probe::client ALIAS probe_client)
set_target_properties(probe_client PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(probe_client PRIVATE cxx_std_20)
# Some of torch's classes have other members without NDEBUG, and libtorch is built with it.
target_compile_definitions(probe_client PRIVATE NDEBUG)
target_compile_options(probe_client PRIVATE -w -O2 -fvisibility=hidden)
target_include_directories(probe_client PUBLIC ${probe_prefix}/include)
target_link_libraries(probe_client
  PUBLIC ${probe_torch} PRIVATE ${probe_prefix}/lib/probe/libprobe_transport.so)
target_include_directories(probe_client PRIVATE ${probe_prefix}/share/probe/src)
