set(services probe/v1/ingest.proto probe/v1/replay.proto probe/v1/query.proto)

probe_generate_proto(messages ROOT ${CMAKE_CURRENT_SOURCE_DIR}
  FILES probe/v1/record.proto probe/v1/verdict.proto ${services})
add_library(probe_proto STATIC ${messages})
target_include_directories(probe_proto SYSTEM PUBLIC ${PROBE_GENERATED_DIR})
target_link_libraries(probe_proto PUBLIC protobuf::libprotobuf)
target_compile_options(probe_proto PRIVATE -w)

probe_generate_proto(stubs GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES ${services})
add_library(probe_grpc STATIC ${stubs})
target_link_libraries(probe_grpc PUBLIC probe_proto gRPC::grpc++)
target_compile_options(probe_grpc PRIVATE -w -O1)
