"""Loads the bundled transport beside this Python's torch, and uploads through its C interface."""

import ctypes
import json
import os
import sys

import torch

library, config = sys.argv[1:]
torch.ones(64, 64).mm(torch.ones(64, 64))
transport = ctypes.CDLL(library, os.RTLD_LOCAL | os.RTLD_DEEPBIND)
transport.probe_client_create.restype = ctypes.c_void_p
error = ctypes.create_string_buffer(1000)
room = ctypes.c_size_t(len(error))

# An error inside the library is thrown and caught with the C++ runtime of the host.
assert not transport.probe_client_create(config.encode(), b"{not json", error, room)
assert b"not valid JSON" in error.value

client = ctypes.c_void_p(transport.probe_client_create(config.encode(), None, error, room))
assert client, error.value
environment = json.dumps({"torch_version": torch.__version__}).encode()
assert transport.probe_client_connect(client, b"unused", 3, environment, error, room), error.value
transport.probe_gap(client, 2, ctypes.c_uint64(0), None)
assert transport.probe_client_drain(client, ctypes.c_double(60), 1) == 1
transport.probe_client_close(client)
transport.probe_client_destroy(client)

assert torch.ones(64, 64).mm(torch.ones(64, 64)).sum() == 64**3
with open("/proc/self/maps") as maps:
    print(json.dumps(sorted({line.split()[-1] for line in maps if ".so" in line})))
