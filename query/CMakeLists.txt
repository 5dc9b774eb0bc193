probe_library(probe_query DEPS probe_analysis probe_net PCH ${PROBE_PCH_GRPC} <probe/v1/query.pb.h>)
