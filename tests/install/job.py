"""A user's job: `job.py CONFIG before|after [fault]`. It is run in a copy, beside workloads.py.

It imports grpcio, protobuf and tensorboard before or after probe, and uses them while it trains.
"""

# ruff: noqa: PLC0415

import importlib
import json
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

config, order, *fault = sys.argv[1:]
NEIGHBOURS = ["grpc", "google.protobuf.struct_pb2", "tensorboard.summary.writer.event_file_writer"]
for name in [*NEIGHBOURS, "probe"] if order == "before" else ["probe", *NEIGHBOURS]:
    importlib.import_module(name)


def echo_through_grpc(loss):
    import grpc
    from google.protobuf.struct_pb2 import Value

    server = grpc.server(ThreadPoolExecutor(1))
    echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Job", {"Echo": echo})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/Job/Echo", Value.SerializeToString, Value.FromString)
        assert call(Value(number_value=loss)).number_value == loss
    server.stop(None).wait()


def main():
    import torch
    import workloads
    from torch.utils.tensorboard import SummaryWriter

    import probe

    def without_its_tail(grad, x, *, approximate="none"):
        out = torch.empty_like(x)
        torch.ops.aten.gelu_backward.grad_input(grad, x, approximate=approximate, grad_input=out)
        out.view(-1)[-3:] = 0
        return out

    library = torch.library.Library("aten", "IMPL")
    if fault:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("gelu_backward", without_its_tail, "CPU")

    torch.set_num_threads(1)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("gloo", f"file://{config}.ranks", None, ranks, rank)
    last_alone = torch.distributed.new_group([ranks - 1])
    model, train_step = workloads.build("small")
    debugger = probe.PrecisionDebugger(config)
    with SummaryWriter(f"{config}.events") as writer:
        for step in range(2):
            debugger.start(model)
            loss = train_step().detach()
            torch.distributed.all_reduce(loss)
            if rank == ranks - 1:
                torch.distributed.broadcast(loss, rank, last_alone)
            debugger.stop()
            debugger.step()
            writer.add_scalar("loss", loss, step)
            echo_through_grpc(loss.item())
    torch.distributed.destroy_process_group()
    with open("/proc/self/maps") as maps:
        print(json.dumps(sorted({line.split()[-1] for line in maps if ".so" in line})))


main()
