"""Every line and block of the guides."""

import re

import pytest

from tests.manual.hosts import LOOP, MODEL

pytestmark = pytest.mark.slow


@pytest.mark.doc("docs/guides/nan.md")
def test_nan(host):
    host.write("train.py", MODEL + LOOP)
    host.run("export STEPS=19 NAN_STEP=17")
    host.type("echo")
    host.type("probe exec")
    host.type("probe first-nan", 1, "in step 17\n\nTensor.log_")
    host.type("probe check", says="no call failed")


@pytest.mark.doc("docs/guides/two-runs.md")
def test_two_runs(host):
    host.write("train.py", MODEL + LOOP)
    host.write("train_new.py", MODEL + "model.blocks[0].norm1.eps = 1e-3" + LOOP)
    host.type("-o good")
    host.type("-o bad")
    host.type("probe compare", 1, "arguments differ(.*\n)+.* is 0.001, against 1e-05")


@pytest.mark.doc("docs/guides/device.md")
def test_device(host):
    host.type("probe selftest", says="\nPassed")


@pytest.mark.doc("docs/guides/leave-it-on.md")
def test_leave_it_on(host, doc):
    host.type("probe certs")
    host.start(doc.take("probe-server"))
    host.type("export")
    host.write("probe.json", doc.take("budget"))
    late = """
for batch in range(10**6):
    if batch == 40:
        planted = faults.plant(faults.FAULTS["tail_not_computed"])
    train_step(batch)
"""
    host.write("train.py", MODEL + late)
    said = host.run(doc.take("probe exec") + " 2>&1 | grep -v Traceback")
    assert "probe.WrongResultError: aten::gelu_backward failed" in said
    said = host.type("probe results", 1, "Coverage:")
    assert int(re.search(r"last passed in step (\d+)", said)[1]) < 40


@pytest.mark.doc("docs/guides/shared-server.md")
def test_shared_server(host, new_host, doc):
    host.type("probe certs")
    host.start(doc.take("probe-server"))
    trainer, reader = new_host(), new_host()
    trainer.write("train.py", MODEL + LOOP)
    for words in ("training-host", "probe doctor", "echo", "probe exec"):
        trainer.type(words)
    reader.type("export")
    reader.type("probe runs", says="first-try")
    reader.type("probe results", says="no call failed")
    reader.type("probe report")
    address = re.search(r"http://\S+", reader.start(doc.take("probe ui")))[0]
    assert "first-try" in reader.fetch(address.replace("/?", "/api/runs?"))
    reader.run(re.search("`(probe check .*?)`", doc.prose)[1], says="Run check-.*no call failed")
