# The compiled parts of `./dev bench`, which builds the target `benchmarks` itself.
add_custom_target(benchmarks)
add_dependencies(tests benchmarks)

function(probe_benchmark name)
  probe_include_own_folder(${name} PRIVATE)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(benchmarks ${name})
endfunction()

add_library(probe_bench_read OBJECT EXCLUDE_FROM_ALL native/read.cc)
probe_benchmark(probe_bench_read hwy::hwy)

add_executable(probe_bench_kernels EXCLUDE_FROM_ALL native/kernels.cc)
probe_benchmark(probe_bench_kernels probe_bench_read probe_rules)

add_executable(probe_bench_traffic EXCLUDE_FROM_ALL native/traffic.cc)
probe_benchmark(probe_bench_traffic probe_net CLI11::CLI11)

if(PROBE_WITH_TORCH)
  add_library(probe_bench_floor MODULE EXCLUDE_FROM_ALL native/floor.cc)
  probe_benchmark(probe_bench_floor probe_bench_read probe_torch_headers probe::torch)
endif()
