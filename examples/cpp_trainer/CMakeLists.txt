# cmake -S examples/cpp_trainer -B out -DCMAKE_PREFIX_PATH=PROBE -DPROBE_TORCH_DIR=LIBTORCH
cmake_minimum_required(VERSION 3.25)
project(trainer LANGUAGES CXX)

find_package(probe CONFIG REQUIRED)

add_executable(trainer trainer.cc)
target_compile_features(trainer PRIVATE cxx_std_20)
target_link_libraries(trainer PRIVATE probe::client)
