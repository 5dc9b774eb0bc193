/* The part of libprobe_transport's interface that keeps calls in the process, for a judge there.
 * Calls cross it as bytes, since the judge may have another protobuf than the transport. */
#pragma once

#include "client/transport/probe_transport.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PROBE_DIGEST_BYTES 16

typedef struct probe_chunk {
  const char* digest; /* PROBE_DIGEST_BYTES long. */
  const char* data;
  size_t size;
} probe_chunk;

/* One call, or the news that one was lost. */
typedef struct probe_delivery {
  int32_t gap_reason; /* Unless this is 0, nothing else is set. */
  const char* call;   /* A valid v1::Call, serialized, with the text of its names. */
  size_t call_size;
  const probe_chunk* chunks; /* Those that it names. */
  size_t chunk_count;
  const char* source; /* "train.py:12", the innermost line of the user's; empty if unknown. */
} probe_delivery;

typedef struct probe_receiver {
  void* context;
  /* May be called from several threads at once, and must not throw. `delivery` is lent. */
  void (*take)(void* context, const probe_delivery* delivery);
} probe_receiver;

/* The name of a Python capsule that points to a probe_receiver. */
#define PROBE_RECEIVER_CAPSULE "probe_receiver"

/* A client that takes every tensor, has no thread and needs no probe_client_connect. What is
 * submitted while it has no receiver is dropped. NULL if memory is short. */
PROBE_API probe_client* probe_local_create(void);

/* `receiver` must stay usable until probe_local_detach returns. */
PROBE_API void probe_local_attach(probe_client* client, const probe_receiver* receiver);

/* A chunk is kept until each call that read it has been submitted. This adds `uses`, which may be
 * negative, to the count of each of the call's chunks, for tensors that a later call names without
 * reading them again. It does nothing for any other kind of client. */
PROBE_API void probe_local_count_uses(probe_client* client, const probe_call* call, int uses);

/* Gives the receiver what was submitted, on the calling thread, which should hold no lock. */
PROBE_API void probe_local_deliver(probe_client* client);

/* Delivers the rest, and waits for the threads that are still inside the receiver. */
PROBE_API void probe_local_detach(probe_client* client);

#ifdef __cplusplus
}
#endif
