"""Every line and block of the README, and of the pages on what runs in a job."""

import json
import re

import pytest

from tests.e2e import scripts
from tests.manual.hosts import LOOP, MODEL

pytestmark = pytest.mark.slow

GELU = "FAULT=approximate_gelu"
LIGHTNING = """
from lightning import LightningModule, Trainer
class Module(LightningModule):
    def training_step(self, batch): return self.net(batch).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
module, loader = Module(), torch.utils.data.DataLoader(torch.ones(8, 4))
module.net = torch.nn.Linear(4, 4)
"""


@pytest.mark.doc("README.md")
def test_readme(host, doc):
    host.type("./dev demo", says="FAIL  aten::gelu_backward  3 of 3 calls on rank 0")
    doc.take("./dev test")  # This is a part of it.
    doc.take("./dev wheel")  # tests/install/test_installed.py
    doc.take("pip install")
    (faulty,) = re.findall(r"`(examples/train.py .*?)`", doc.prose)
    line = doc.take("probe check")
    host.write("train.py", MODEL + LOOP)
    host.run(line, says="no call failed")
    said = host.run("./dev run " + line.replace("train.py", faulty), 1, "FAIL  aten::mm")
    script = re.search(r"\S+\.py", host.run(re.search("probe repro .*", said)[0]))[0]
    host.run(f"python {script}")  # The faulty kernel went with the job.


@pytest.mark.doc("docs/check.md")
def test_check(host, doc):
    host.write("train.py", MODEL + LOOP)
    kept = re.search(r"kept .* in (\S+)", host.run(f"{GELU} {doc.take('check')}", 1))[1]
    host.run("export STEPS=9")
    host.type("torchrun", says="ended here")
    host.type("--budget", says="Coverage:")
    host.run(f"probe report {kept} -o report.html", 1)
    host.run(f"probe recheck {kept}", 1, "aten::gelu")
    host.run(f"probe first-nan {kept}")
    host.run(f"probe exec --fix {kept} -- python train.py", says="fixed .* of aten::gelu")
    address = re.search(r"http://\S+", host.start(f"probe ui {kept}"))[0]
    assert "probe_check" in host.fetch(address.replace("/?", "/api/runs?"))


@pytest.mark.doc("docs/notifications.md")
def test_notifications(host, doc):
    host.serve()
    host.write("probe.json", {"task": "tensor", "tensor": {"host": "bench", "tls_path": "certs"}})
    host.python(doc.take("on_fail"), f"STEPS=200 {GELU}", says="aten::gelu 0 None")
    assert host.has("after-failure-in-step-0.pt")


@pytest.mark.doc("docs/trainers.md")
def test_trainers(host, doc):
    host.serve()
    host.run("export PROBE_SERVER=bench")
    host.write("probe.json", {"task": "tensor", "run": "own"})
    head, _ = scripts.HUGGING_FACE.split("Trainer(GPT2")
    host.write("hf.py", head + "model = GPT2LMHeadModel(config)\n" + doc.take("huggingface"))
    host.run(f"{GELU} python hf.py", says="FAIL: aten::gelu")
    host.python(LIGHTNING + doc.take("lightning"))
    host.run("probe results finetune --wait", says="Coverage:")


@pytest.mark.doc("docs/completeness.md")
def test_completeness(host, doc):
    host.serve()
    host.upload("first-try", GELU)
    host.upload("first-try")
    host.type("--accept-gaps", says="no call failed")
    earlier = re.search(r"first-try +(\w{8})", host.type("probe runs"))[1]
    host.run(doc.take("@3fa2c1d0").replace("3fa2c1d0", earlier), 1, "FAIL  aten::gelu")


@pytest.mark.doc("docs/capture.md")
def test_capture(host, doc):
    host.write("config.json", {"dump_path": "dump"})
    host.python(doc.take("PrecisionDebugger"))
    assert host.has("dump/step1/rank/dump.json")


@pytest.mark.doc("docs/migration.md")
def test_migration(host, doc):
    host.python(doc.take("import") + "print(PrecisionDebugger)", says="probe.*PrecisionDebugger")


@pytest.mark.doc("docs/always-on.md")
def test_always_on(host, doc):
    host.serve()
    host.train(doc.take("budget"), f"{GELU} PROBE_RUN=on STEPS=20")
    host.run("probe results on --wait", 1, "Coverage: .* a budget of 3%")


@pytest.mark.doc("docs/configuration.md")
def test_configuration(host, doc):
    host.serve()
    host.upload("first-try", GELU)
    host.run("probe results first-try --wait", 1)
    host.write("verdicts.json", doc.take("verdicts"))
    host.run("probe recheck first-try --config verdicts.json")


@pytest.mark.doc("docs/custom-kernels.md")
def test_custom_kernels(host, doc):
    host.run("probe certs certs; export PROBE_TLS_PATH=certs")
    examples = (host.folder / "examples/references.py").read_text()
    second = examples[examples.index('@probe.reference("kernels') :]
    host.write("references.py", doc.take("mylib::swiglu") + "import torch\n" + second)
    host.start(doc.take("probe-server"))
    host.write("kernels.py", "def scale_rows_(x, scales):\n    x.mul_(scales[:, None] * 1.01)\n")
    section = {"host": "localhost", "tls_path": "certs"}
    host.write("config.json", {"task": "tensor", "run": "own", "tensor": section})
    host.python(f"""
import kernels, probe
@torch.library.custom_op("mylib::swiglu", mutates_args=())
def swiglu(x: torch.Tensor, dim: int) -> torch.Tensor:
    gate, value = x.chunk(2, dim)
    return torch.nn.functional.silu(gate) * value
debugger = probe.PrecisionDebugger("config.json")
{doc.take("register_custom_api")}
with debugger.capture():
    kernels.scale_rows_(swiglu(torch.randn(8, 8), 1), torch.randn(8))
""")
    host.run("probe results own --wait --op mylib::swiglu")
    host.run("probe results own", 1, "FAIL  kernels.scale_rows_")


@pytest.mark.doc("docs/free-benchmark.md")
def test_free_benchmark(host, doc):
    host.serve()
    host.upload("first-try", "FAULT=lost_write")
    host.write("train.py", MODEL + LOOP)
    host.type("probe suspects", 1, "aten::addcdiv_")
    host.type("--fix first-try", says="fixed .* of aten::addcdiv_")
    host.type("--fix-op", says="fixed .* of aten::mm")
    host.train(doc.take("fix_from"), says="fixed .* of aten::addcdiv_")
    host.train(doc.take("bit_noise"), says=r"free_benchmark: checked \d+")


@pytest.mark.doc("docs/gradients.md")
def test_gradients(host, doc):
    config, script = doc.take("grad_probe"), doc.take("monitor(model)")
    for folder, before in (("gpu", ""), ("npu", "FAULT=strides_ignored")):
        host.write("config.json", config)
        host.python("from probe import PrecisionDebugger\n" + script + LOOP, before)
        host.run(f"mkdir {folder} && mv grads {folder}")
    host.type("compare-grads", 1, "direction")
    assert host.has("output/**/overview.png")


@pytest.mark.doc("docs/in-process.md")
def test_in_process(host, doc):
    layer = "layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)\n"
    host.run("mkdir out")
    host.python(layer + doc.take("PtdbgDispatch") + "test_my_layer()\n", says=r"\n0 \(\)")
    assert host.has("out/*/accuracy_checking_result_*.csv")
    host.write("test_block.py", MODEL + layer + doc.take("mark.probe"))
    host.run(doc.take("--probe") + " test_block.py", says="probe: checked .* 1 of the 1 tests")


@pytest.mark.doc("docs/monitor.md")
def test_monitor(host, doc):
    script, config = doc.take("TrainerMon") + LOOP, doc.take("wg_distribution")
    host.write("monitor.json", config)
    host.python(script, "STEPS=5 NAN_STEP=3", says="AnomalyNan|not finite|nan")
    host.type("anomaly_processor", 1, "head")
    host.type("anomaly_processor", 1, "head")
    assert host.has("earliest/anomaly_analyse.json")
    host.python(doc.take("csv2tensorboard_by_step"))
    assert host.has("**/rank0/actv/events.out.tfevents.*")

    host.write("monitor.json", json.loads(config) | json.loads(doc.take("targets")))
    host.python(script, says="encoder.layers.3")  # This model has no such module, and is told so.


@pytest.mark.doc("docs/alerts.md")
def test_alerts(host, doc):
    host.serve()
    host.write("monitor.json", doc.take("long-run"))
    host.python("""
from probe import TrainerMon
from collections import OrderedDict
from torch import nn
model = nn.Sequential(*(nn.Sequential(OrderedDict(mlp=nn.Linear(16, 16))) for _ in range(4)))
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
TrainerMon("monitor.json").set_monitor(model, optimizer)
for step in range(10):
    (model(torch.randn(64, 16)).square().mean() * (1000 if step == 6 else 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
""")
    host.type("probe alerts", 1, "step 6")
    host.type("probe metrics", says="3.mlp.weight")
    host.run("probe results long-run --wait")
    host.type("probe results", says=r"checked")
