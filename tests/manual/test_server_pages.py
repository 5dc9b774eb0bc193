"""Every line and block of the pages on running servers."""

import re

import pytest

from tests.deploy.control_plane import DEPLOY, ControlPlane

pytestmark = pytest.mark.slow

GELU = "FAULT=approximate_gelu"


def aimed(host_name, tls_path="certs", **keys):
    return {"task": "tensor", "tensor": {"host": host_name, "tls_path": tls_path}, **keys}


@pytest.mark.doc("certs/README.md")
def test_certificates(host, doc):
    host.type("probe certs")
    for command in re.findall(r"`(probe certs DIR .*?)`", doc.prose):
        host.run(command.replace("DIR", "certs").replace("WHICH", "NAME"))
    host.start("probe-server --tls-path certs --host 0.0.0.0 --workers 0")
    host.run("probe health --server bench.example.com --tls-path certs")
    host.run("probe health --server bench.example.com --tls-path certs/NAME", 2, "revoked")


@pytest.mark.doc("docs/deployment.md")
def test_deployment(host, new_host, doc, tmp_path_factory):
    trainer, replayer = new_host("trainer"), new_host("replayer")
    host.type("probe certs certs --host")
    host.start(doc.take("probe-server --data") + " --remote-workers --workers 0")
    host.type("--role worker")
    replayer.start(doc.take("--work-for"))
    (given,) = re.findall(r"Copy the folder `(.*?)`", doc.prose)
    trainer.train(aimed("bench.example.com", given, run="far"), GELU)
    trainer.run(f"probe runs --server bench.example.com --tls-path {given}", 2, "role reader")
    trainer.run("probe doctor config.json")
    host.run("probe results far --wait --tls-path certs", 1, "FAIL  aten::gelu")

    doc.take("docker build")  # tests/deploy/test_image.py runs its steps.
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as cluster:
        (cluster.folder / "deploy").symlink_to(DEPLOY)
        cluster.run("bash", "-c", doc.take("create namespace"))
        cluster.restrict()
        for words in ("make-secrets", "helm install", "kubectl apply"):
            cluster.run("bash", "-c", doc.take(words))
        for pod in cluster.pods("app.kubernetes.io/component=server", 2):
            assert pod["spec"]["containers"][0]["image"] == "registry.example.com/probe:0.1.0"
        cluster.pods("batch.kubernetes.io/job-name=train", 2)


@pytest.mark.doc("docs/servers.md")
def test_servers(new_host, doc):
    first = new_host("a.example.com", "probe-0.probe-headless.probe.svc")
    second = new_host("b.example.com", "probe-1.probe-headless.probe.svc")
    first.type("probe certs")
    first.run("probe certs certs --renew server --host '*.probe-headless.probe.svc'")
    first.start(doc.take("--ordinal 0"))
    second.run("mkdir b && cp -r certs b")  # Each host has a store of its own.
    second.start("cd b && " + doc.take("--ordinal 1"))
    first.run("cp certs/ca.crt certs/client.* .")
    for run, words in (("listed", "example.com"), ("numbered", "replicas")):
        first.train(doc.take(words), f"{GELU} PROBE_RUN={run}", ranks=2)
        first.run(f"probe results {run} --wait", 1, "FAIL  aten::gelu .* on rank 1")
    second.stop()
    (said,) = re.findall(r"^probe: server 1 of 2 .*? asked", doc.text, re.M)
    first.run("probe results listed", 2, re.escape(said))


@pytest.mark.doc("docs/delivery.md")
def test_delivery(host, new_host, doc):
    host.run("probe certs certs --host other-host; export PROBE_TLS_PATH=certs")
    host.train(doc.take("nfs_path"), f"{GELU} PROBE_RUN=first-try")
    host.start(doc.take("--nfs-path"))
    host.run("probe results first-try --follow", 1)
    host.type("probe export")
    new_host("other-host").start("probe-server --data other --tls-path certs --host 0.0.0.0")
    host.type("probe import")
    host.run("probe results first-try --server other-host", 1, "FAIL  aten::gelu")


@pytest.mark.doc("docs/storage.md")
def test_storage(host, doc):
    host.run("probe certs certs; export PROBE_TLS_PATH=certs")
    host.start(doc.take("--quota"))
    host.train(aimed("localhost", run="kept"), GELU)
    for words in ("probe backup", "probe check-store", "probe restore"):
        host.type(words)
    host.stop()
    host.start("probe-server --data store2 --tls-path certs")
    host.run("probe results kept --wait", 1, "FAIL  aten::gelu")


@pytest.mark.doc("docs/operations.md")
def test_operations(host):
    host.write("config.json", aimed("bench"))
    host.serve()
    host.type("probe doctor", says="A job can deliver")
