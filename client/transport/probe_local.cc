#include "client/transport/probe_local.h"

#include "client/transport/client_state.h"

probe_client* probe_local_create() {
  // As for a folder, each call brings all its chunks.
  return probe::OrZero(
      [] { return new probe_client({.task = "tensor", .level = "L1"}, /*is_local=*/true); });
}

void probe_local_attach(probe_client* client, const probe_receiver* receiver) {
  client->local->Attach(*receiver);
}

void probe_local_count_uses(probe_client* client, const probe_call* call, int uses) {
  if (client->local != nullptr) client->local->CountUses(*call, uses);
}

void probe_local_deliver(probe_client* client) {
  probe::OrZero([&] { client->local->Deliver(); });
}

void probe_local_detach(probe_client* client) {
  probe::OrZero([&] { client->local->Detach(); });
}
