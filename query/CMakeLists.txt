# The interface through which runs are asked about, and the engine that answers over shards. It knows
# no store, so no query can get round the shards.
probe_library(probe_query DEPS probe_analysis probe_net PCH ${PROBE_PCH_GRPC} <probe/v1/peers.pb.h>)
