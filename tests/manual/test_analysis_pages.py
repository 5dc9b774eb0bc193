"""Every line and block of the pages on looking at runs and dumps."""

import json
import re

import pytest

from tests.manual.hosts import LOOP, MODEL

pytestmark = pytest.mark.slow

GELU = "FAULT=approximate_gelu"


def shown(host, line):
    """What the page that this line serves has to list."""
    address = re.search(r"http://\S+", host.start(line))[0]
    listed = host.fetch(address.replace("/?", "/api/runs?"))
    host.stop()
    return listed


@pytest.mark.doc("docs/cli.md")
def test_cli(host, doc):
    host.serve()
    host.upload("first-try", GELU)
    host.run("probe results first-try --wait", 1)
    host.type("-o report.html", 1)
    host.type("--junit", 1)
    assert host.has("report.html")
    assert "<failure" in (host.folder / "probe.xml").read_text()
    host.run(doc.take("completion bash") + "\ncomplete -p probe", says="-F")
    host.write("config.json", {"dump_path": "dump"})
    host.write("train.py", MODEL + LOOP)
    host.type("torchrun")
    assert host.has("dump/step1/rank7/dump.json")


@pytest.mark.doc("docs/compare.md")
def test_compare(host, doc):
    host.serve()
    for run, dump, before in (("new", "dump_gpu", GELU), ("old", "dump_cpu", "")):
        host.upload(run, before, ranks=2)
        host.dump(dump, before, ranks=2)
    host.write("compare.json", {"npu_path": "dump_gpu/step0", "bench_path": "dump_cpu/step0"})
    for words in ("new old", "dump_gpu/ dump_cpu/", "-o tables", "-i compare.json"):
        host.type(words, 1, "First divergence(.*\n)+?.*gelu")
    host.write("mapping.yaml", doc.take("# -dm"))
    host.write("layers.yaml", doc.take("# -lm"))
    for flags in ("-dm mapping.yaml", "-lm layers.yaml"):
        host.run(f"probe compare dump_gpu dump_cpu {flags}", 1, "gelu")
    host.write("merge.yaml", doc.take("compare_index"))
    host.type("probe merge_result")
    assert host.has("merged/*.xlsx")

    host.run("rm -r merged tables && mv dump_gpu new && mv dump_cpu old")
    host.python(doc.take("compare_distributed"), says="gelu")
    assert host.has("merged/*.xlsx")


@pytest.mark.doc("docs/compare-values.md")
def test_compare_values(host, doc):
    host.dump("new", GELU)
    host.dump("old", "")
    host.write("join.yaml", doc.take("# --join"))
    host.run("probe compare new old --join join.yaml", 1, "gelu")


@pytest.mark.doc("docs/checkpoints.md")
def test_checkpoints(host):
    host.python("""
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
state = torch.nn.Sequential(torch.nn.Linear(4, 4)).state_dict()
dcp.save({"model": state}, checkpoint_id="step-900")
os.mkdir("exported")
save_file({name: value.bfloat16() for name, value in state.items()}, "exported/model.safetensors")
torch.save(state, "straight.pt")
state["0.bias"] += 1e-3
torch.save(state, "resumed.pt")
""")
    host.type("exported/")
    host.type("resumed.pt", 1, "0.bias")


@pytest.mark.doc("docs/diagnosis.md")
def test_diagnosis(host, doc):
    host.serve()
    host.train(doc.take("overflow_check"), "NAN_STEP=1")
    host.run("probe first-nan hits", 1, "log_")
    host.dump("dump", ranks=2)
    host.write(
        "config.json",
        {"task": "tensor", "run": "train", "tensor": {"host": "bench", "tls_path": "certs"}},
    )
    host.python(
        """
import numpy, probe
with probe.PrecisionDebugger("config.json").capture():
    torch.mul(torch.ones(4), 2.0 + torch.distributed.get_rank())
for folder in ("left", "right"):
    os.makedirs(folder, exist_ok=True)
    numpy.save(f"{folder}/rank{torch.distributed.get_rank()}.npy", numpy.ones(3))
""",
        ranks=2,
    )
    host.run("cp dump/step0/rank1/*/Functional.linear.3.forward.output.0.pt expected.pt")
    host.type("probe find", says="Functional.linear.3.backward")
    host.type("probe tensor")
    host.type("probe diff y.npy")
    host.type("probe diff train", 1)
    host.type("probe diff left/")
    assert host.has("out/batch_compare_*.csv")


@pytest.mark.doc("docs/dumps.md")
def test_dumps(host, doc):
    host.serve()
    host.write(
        "config.json", {"task": "tensor", "dump_path": "dump", "tensor": {"summary_mode": "md5"}}
    )
    host.python("""
import probe
x = torch.tensor([1.0, 2.0])
with probe.PrecisionDebugger("config.json").capture():
    torch.abs(x)
""")
    host.type("probe check")
    host.type("probe import")
    host.type("probe export")
    written = json.loads((host.folder / "again/step0/rank/dump.json").read_text())
    (tensor,) = written["data"]["Torch.abs.0.forward"]["input_args"]
    assert tensor == json.loads(doc.take("torch.Tensor"))


@pytest.mark.doc("docs/graph.md")
def test_graph(host, doc):
    host.serve()
    for run, dump, before in (("new", "dump_gpu", GELU), ("old", "dump_cpu", "")):
        host.upload(run, before)
        host.dump(dump, before)
    assert '"new"' in shown(host, doc.take("probe ui"))
    assert "dump_cpu" in shown(host, doc.take("probe ui"))
    host.type("probe graph", 1)
    assert host.has("vis/compare*.vis")


@pytest.mark.doc("docs/page.md")
def test_page(host, doc):
    host.serve()
    host.upload("first-try")
    host.dump("dump", GELU)
    host.run("cp -r dump msprobe-dump && probe check dump -o checked", 1)
    for listed in ("first-try", "msprobe-dump", "probe_check_", "first-try"):
        assert listed in shown(host, doc.take("probe ui"))
    doc.take("tools.screenshots")  # It downloads a model, which these hosts cannot.


@pytest.mark.doc("docs/python-client.md")
def test_python_client(host, doc):
    host.serve()
    host.upload("first-try", GELU)
    host.python(doc.take("probe.Client") + "print(*tensors)", says="input.self output.0")
    host.run("python examples/explore.py first-try", says="aten::gelu")


@pytest.mark.doc("docs/standards.md")
def test_standards(host):
    host.serve()
    host.upload("first-try", "FAULT=wrong_epsilon")
    host.type("probe recheck", says="0 fail")  # These tables miss what probe's rule sees.
    host.type("probe results")
    assert host.has("tables/api_precision_compare_details_*.csv")
