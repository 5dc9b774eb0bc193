"""The Helm chart, against a real control plane, with its pods as local processes."""

import base64
import json
import os
import re
import signal

import pytest
import yaml

from tests.deploy.control_plane import DEPLOY, NAMESPACE, ControlPlane
from tests.deploy.node import Node
from tests.e2e.helpers import failed_ops, wait_for
from tests.network import Network

pytestmark = pytest.mark.slow

CHART = DEPLOY / "chart"
STEPS = 12
# Goes before the example's script: a wrong kernel on rank 3, and steps that wait to be let go.
PROLOGUE = """
import os, pathlib, time, probe
from trials import faults
if os.environ["RANK"] == "3":
    planted = faults.plant(faults.FAULTS["approximate_gelu"])
def gated(self, *args, capture=probe.PrecisionDebugger.capture, steps=iter(range(999))):
    step = next(steps)
    while not pathlib.Path(f"/tmp/step{step}").exists():
        time.sleep(0.05)
    return capture(*args)
probe.PrecisionDebugger.capture = gated
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as running:
        running.run("kubectl", "create", "namespace", NAMESPACE)
        running.restrict()
        yield running


def rendered(cluster, *settings, release="probe"):
    flags = [f"--set={setting}" for setting in settings]
    return cluster.run(
        "helm", "template", release, CHART, "--kube-version=1.34.0", *flags, check=False
    )


def objects(cluster, *settings):
    done = rendered(cluster, *settings)
    assert done.returncode == 0, done.stderr
    return [item for item in yaml.safe_load_all(done.stdout) if item]


def dry_run(cluster, text):
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return cluster.run("kubectl", "create", *strictly, "--filename=-", text=text, check=False)


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["replicas=12", "workers.autoscaling.kind=hpa", "backup.enabled=true", "backup.claim=b"],
        ["workers.gpu.count=1", "workers.benchDevice=cuda", "workers.nodeSelector.pool=bench"],
        ["storage.className=fast", "storage.keepRuns=90d", "image.pullSecrets={a}", "port=6000"],
        ["server.webhookSecret=slack"],
    ],
    ids=["defaults", "large", "gpu", "storage", "webhook"],
)
def test_the_api_server_accepts_it_under_the_restricted_standard(cluster, settings):
    done = dry_run(cluster, rendered(cluster, *settings, release="1".rjust(53, "x")).stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert "statefulset.apps/" in done.stdout


def test_that_standard_is_in_force(cluster):
    lax = rendered(cluster).stdout.replace("runAsNonRoot: true", "runAsNonRoot: false")
    done = dry_run(cluster, lax)
    assert done.returncode != 0
    assert 'would violate PodSecurity "restricted' in done.stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("replica=2", "replica"),
        ("replicas=0", "/replicas"),
        ("storage.size=lots", "/storage/size"),
        ("backup.enabled=true", "/backup/claim"),
        ("workers.autoscaling.kind=keda", "prometheusAddress"),
        ("workers.benchDevice=cuda", "workers.gpu.count is 0"),
        ("networkPolicy.clients[0].podSelector.matchLabel.team=a", "matchLabel"),
    ],
)
def test_bad_values_are_named(cluster, setting, words):
    done = rendered(cluster, setting)
    assert done.returncode != 0
    assert words in done.stderr


@pytest.mark.parametrize("secret", ["", "slack"])
def test_only_servers_with_a_webhook_may_dial_out(cluster, secret):
    made = objects(cluster, f"server.webhookSecret={secret}")
    rule = {"ports": [{"port": 443}]}
    open_to_all = [
        o["metadata"]["name"] for o in made if rule in o.get("spec", {}).get("egress", [])
    ]
    assert open_to_all == (["probe-server"] if secret else [])
    assert ("PROBE_WEBHOOK_URL" in str(made)) == bool(secret)


def test_cert_manager_is_asked_for_every_secret_that_is_mounted(cluster):
    made = objects(cluster, "tls.certManager.enabled=true", "backup.enabled=true", "backup.claim=b")
    issued = {o["spec"]["secretName"]: o["spec"] for o in made if o["kind"] == "Certificate"}
    mounted = re.findall(r'"secret": {"secretName": "([^"]+)"', json.dumps(made))
    roles = {name: issued[name]["subject"]["organizationalUnits"] for name in mounted}
    assert roles == {
        "probe-server-tls": ["probe:peer"],
        "probe-worker-tls": ["probe:worker"],
        "probe-admin-tls": ["probe:admin"],
    }
    assert all("client auth" in issued[name]["usages"] for name in mounted)
    job = (DEPLOY / "training-job.yaml").read_text()
    (for_training,) = re.findall(r"secretName: ([\w-]+)", job)
    assert issued[for_training]["subject"]["organizationalUnits"] == ["probe:trainer"]
    assert "probe:operator" in issued["probe-operator-tls"]["subject"]["organizationalUnits"]


def install(cluster):
    cluster.run(DEPLOY / "make-secrets", "certs")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    config, service, job = yaml.safe_load_all((DEPLOY / "training-job.yaml").read_text())
    config["data"]["train.py"] = PROLOGUE + config["data"]["train.py"]
    for entry in job["spec"]["template"]["spec"]["containers"][0]["env"]:
        entry["value"] = str(STEPS) if entry["name"] == "STEPS" else entry["value"]
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "backups"}}
    settings = "replicas=2,backup.enabled=true,backup.claim=backups,backup.keep=1,storage.quota=9G"
    cluster.run("helm", "install", "probe", CHART, "--set", settings)
    text = yaml.safe_dump_all([head | {"spec": claim}, config, service, job])
    cluster.run("kubectl", "apply", "--warnings-as-errors", "--filename=-", text=text)


def save_secret(cluster, name, folder):
    secret = json.loads(cluster.run("kubectl", "get", "secret", name, "--output=json").stdout)
    folder.mkdir()
    for file, text in secret["data"].items():
        (folder / file).write_bytes(base64.b64decode(text))


@pytest.mark.skipif(os.geteuid() != 0, reason="pods need namespaces and a user of their own")
def test_two_servers_two_workers_and_four_ranks_lose_nothing(cluster, tmp_path):
    install(cluster)
    with Network() as network, Node(cluster, network, tmp_path) as node:
        servers, workers, trainers = (
            [node.admit(pod) for pod in cluster.pods(selector, 2)]
            for selector in (
                "app.kubernetes.io/component=server",
                "app.kubernetes.io/component=worker",
                "batch.kubernetes.io/job-name=train",
            )
        )
        save_secret(cluster, "probe-operator-tls", trainers[0].volumes["tmp"] / "operator")
        for pod in (*workers, *servers, *trainers):
            pod.start()

        def probe(*words, server="probe.probe.svc"):
            return trainers[0].run("probe", "--server", server, "--tls-path=/tmp/operator", *words)

        def rows(*flags, **where):
            listed = probe("results", "first-try", "--json", *flags, **where).stdout
            return list(map(json.loads, listed.splitlines()))

        def let_go(steps):
            for trainer in trainers:
                for step in range(steps):
                    (trainer.volumes["tmp"] / f"step{step}").touch()

        def await_verdicts(step):
            wait_for(
                lambda: len({r["rank"] for r in rows(f"--step={step}", "--verdict=pass")}) == 4
            )

        let_go(5)
        await_verdicts(1)
        workers[0].stop(signal.SIGKILL)
        let_go(8)
        await_verdicts(5)
        servers[1].stop(signal.SIGKILL)
        assert not servers[1].passes("readinessProbe")
        assert not servers[1].passes("livenessProbe")
        assert servers[0].passes("readinessProbe")
        let_go(STEPS)
        servers[1].start()
        workers[0].start()
        for trainer in trainers:
            trainer.finish()

        refused = trainers[0].run(
            "probe", "runs", "--server=probe.probe.svc", "--tls-path=/etc/probe/tls"
        )
        assert "has only trainer" in refused.stderr
        found = rows("--wait")
        (run,) = map(json.loads, probe("runs", "--json").stdout.splitlines())
        assert (run["ranks"], run["lost"], run["pending"], run["calls"]) == (4, 0, 0, len(found))
        assert failed_ops(found) == {"aten::gelu"}
        failures = sorted((r["rank"], r["step"]) for r in found if r["verdict"] == "fail")
        assert failures == [(3, step) for step in range(STEPS)]
        # Once DDP has settled its buckets, every step of every rank makes the same calls.
        calls = {}
        for row in sorted(found, key=lambda row: row["name"]):
            calls.setdefault((row["rank"], row["step"]), []).append((row["name"], row["skip"]))
        for rank in range(4):
            assert all(calls[rank, step] == calls[rank, 2] for step in range(2, STEPS))
        assert {r["verdict"] for r in found if r["op"].startswith("c10d::allreduce")} == {"pass"}
        assert rows(server="probe-1.probe-headless.probe.svc") == found

        scrape = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
        for server in servers:
            port = server.metadata["annotations"]["prometheus.io/port"]
            url = f"http://{server.address}:{port}/metrics"
            wait_for(
                lambda url=url: (
                    "probe_workers 2\n" in trainers[0].run("python", "-c", scrape, url).stdout
                )
            )

        backups = node.claim("backups") / "probe"

        def start_backup(name):
            cluster.run("kubectl", "create", "job", name, "--from=cronjob/probe-backup")
            (described,) = cluster.pods(f"batch.kubernetes.io/job-name={name}", 1)
            return node.admit(described).start()

        for name in ("first", "second"):
            backup = start_backup(name)
            backup.finish()
        (kept,) = backups.iterdir()
        for server in servers:
            checked = backup.run(
                "probe", "check-store", f"/backups/probe/{kept.name}/{server.hostname}"
            )
            assert checked.returncode == 0, checked

        os.truncate(servers[0].volumes["data"] / "store/chunks/1", 0)
        assert start_backup("third").process.wait(600) == 1
        assert set(backups.iterdir()) == {kept, backups / "damaged"}
        assert len(list((backups / "damaged").glob("*/probe-backup"))) == len(servers)

        assert [pod.stop(signal.SIGTERM) for pod in (*servers, *workers)] == [0] * 4
