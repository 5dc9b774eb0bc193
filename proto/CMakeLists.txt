file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} probe/v1/*.proto)
probe_generate_proto(messages ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES ${protos})
# Shared, because protobuf aborts if two libraries in one process each bring their own copy.
add_library(probe_proto SHARED ${messages})
set_target_properties(probe_proto PROPERTIES CXX_VISIBILITY_PRESET default)
target_include_directories(probe_proto SYSTEM PUBLIC ${PROBE_GENERATED_DIR})
target_link_libraries(probe_proto PUBLIC protobuf::libprotobuf)
target_compile_options(probe_proto PRIVATE -w)

# Queries need no stubs, because query/rpc.h finds their methods by the type of the request. The
# stub of QueryService is for the tests and benchmarks, which call it as any other program would.
probe_generate_proto(stubs GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR}
  FILES probe/v1/ingest.proto probe/v1/operations.proto probe/v1/query.proto
        probe/v1/remote_replay.proto probe/v1/replay.proto)
add_library(probe_grpc STATIC ${stubs})
target_link_libraries(probe_grpc PUBLIC probe_proto gRPC::grpc++)
target_compile_options(probe_grpc PRIVATE -w -O1)

# The messages that are only printed. A training process has no use for them.
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} probe/view/*.proto)
probe_generate_proto(views ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES ${protos})
add_library(probe_view_proto STATIC ${views})
target_link_libraries(probe_view_proto PUBLIC probe_proto)
target_compile_options(probe_view_proto PRIVATE -w -O1)
