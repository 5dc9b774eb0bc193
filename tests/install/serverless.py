"""A user's job that needs no server. It writes to the working folder, and fails if a tool does."""

import csv
import json
import warnings
from pathlib import Path

import torch

import probe

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
optimizer = torch.optim.Adam(model.parameters())


def step():
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().sum().backward()
    optimizer.step()


def spoiled_in_float32(x):
    out = torch.ops.aten.sin.out(x, out=torch.empty_like(x))
    return out.mul_(2) if x.dtype == torch.float32 else out


with probe.check_operators():
    step()

Path("config.json").write_text(json.dumps({"task": "grad_probe", "dump_path": "grads"}))
probe.PrecisionDebugger("config.json").monitor(model)
streams = {"wg_distribution": True, "cc_distribution": {"enable": True}, "format": "csv"}
Path("monitor.json").write_text(json.dumps(streams))
monitor = probe.TrainerMon("monitor.json")
monitor.set_monitor(model, optimizer)
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
for _ in range(50):  # Enough for the interpreter to specialize the calls.
    torch.distributed.all_reduce(torch.ones(1))
    torch.distributed.all_reduce(torch.ones(1), async_op=True).wait()
step()
step()
monitor.stop()
torch.distributed.destroy_process_group()
(talks,) = Path("monitor_output").rglob("other_0-0.csv")
(row,) = csv.DictReader(talks.read_text(encoding="utf-8-sig").splitlines())
assert (row["name"], float(row["norm"])) == ("all_reduce.post_0", 10)
assert probe.GradComparator.compare_distributed("grads", "grads", "compared")

library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    library.impl("sin", spoiled_in_float32, "CPU")
with probe.PtdbgDispatch(dump_mode="auto", dump_path=".") as check:
    torch.linspace(0.1, 1, 64).sin()
assert "aten::sin" in [f.op for f in check.result.findings if f.verdict == "fail"]
assert list(check.result.folder.glob("cpu/sin_1_output.npy"))
