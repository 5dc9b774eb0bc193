"""The wheel, a git URL, the server's archive and the CMake package, outside the checkout."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.e2e import scripts
from tests.install.environments import ROOT, Environment, outside
from tools import bundle
from trials.local_server import LocalServer

pytestmark = pytest.mark.slow

# Python and torch. Each of these Pythons has its own way of calling functions.
OLD, NEW = ("3.10", "2.7.1"), ("3.11", "2.16.0")


def packed(kind, folder):
    return subprocess.check_output([ROOT / "dev", kind, folder], text=True).strip()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives an environment that has the wheel."""
    wheel, made = packed("wheel", tmp_path_factory.mktemp("dist")), {}

    def environment(versions):
        if versions not in made:
            made[versions] = Environment(*versions)
            made[versions].install(wheel)
            made[versions].variables["PROBE_FIT_DIR"] = str(tmp_path_factory.mktemp("fitted"))
        return made[versions]

    return environment


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    with tarfile.open(packed("package", folder)) as archive:
        archive.extractall(folder, filter="tar")
    return next(path for path in folder.iterdir() if path.is_dir())


def train(environment, config, *arguments, ranks=1):
    """Returns what each rank wrote: the libraries that it had loaded, and its standard error."""
    for file in (ROOT / "tests/install/job.py", ROOT / "client/python/probe_selftest/workloads.py"):
        shutil.copy(file, config.parent)
    variables = environment.variables | {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    started = [
        subprocess.Popen(
            [environment.folder / "bin/python", "job.py", config, *arguments],
            env=variables | {"RANK": str(rank)},
            cwd=config.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    written = [process.communicate() for process in started]
    assert [process.returncode for process in started] == [0] * ranks, written
    return [(json.loads(output), errors) for output, errors in written]


def assert_caught(rows, ranks=1):
    findings = [row for row in rows if row["verdict"] in ("fail", "warn")]
    assert {(row["op"], row["cause"]) for row in findings} == {
        ("aten::gelu_backward", "tail_not_computed")
    }
    assert len(findings) == 2 * ranks
    assert findings[0]["api"] == "Functional.gelu.0.backward"
    assert findings[0]["module"] == "Module.blocks.0.Block.backward.0"
    path, line = findings[0]["source"].rsplit(":", 1)
    assert path.endswith("workloads.py")
    assert (
        "F.gelu"
        in (ROOT / "client/python/probe_selftest/workloads.py")
        .read_text()
        .splitlines()[int(line) - 1]
    )
    # Written in Python and called from Python, which some interpreters do by a short cut.
    assert "Functional.layer_norm.0.forward" in {row["api"] for row in rows}


def assert_sound(rows):
    assert [row for row in rows if row["verdict"] in ("fail", "warn")] == []
    assert [row for row in rows if row["skip"] in ("replay_error", "worker_lost")] == []
    assert sum(row["verdict"] == "pass" for row in rows) > 500


def run_the_main_job(environment, folder):
    with environment.active():
        environment.run("probe-fit")
        with LocalServer(folder, ["--workers", "1"]) as server:
            ranks = train(environment, server.config("faulty"), "before", "fault", ranks=2)
            assert_caught(server.results("faulty"), ranks=2)
            assert server.probe("results", "faulty").returncode == 1
            ranks += train(environment, server.config("sound"), "after")
            assert_sound(server.results("sound"))
            assert server.probe("results", "sound").returncode == 0
    for libraries, errors in ranks:
        assert "fitting" not in errors
        assert [path for path in libraries if path.startswith((sys.prefix, str(ROOT)))] == []
        assert [Path(path).name for path in libraries if "judge" in path] == []
        assert sum("libstdc++" in path for path in libraries) == 1


@pytest.mark.parametrize("versions", [OLD, NEW], ids="-".join)
def test_ranks_that_start_together_fit_capture_once(installed, versions, tmp_path):
    environment = installed(versions)
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"task": "statistics", "dump_path": str(tmp_path / "dump")}))
    said = "".join(errors for _, errors in train(environment, config, "after", ranks=3))
    assert said.count("fitting capture") == 1
    assert "fitting judge" not in said
    dump = json.loads((tmp_path / "dump/step1/rank2/dump.json").read_text())
    assert "Functional.layer_norm.0.forward" in dump["data"]


@pytest.mark.parametrize("versions", [OLD, NEW], ids="-".join)
@pytest.mark.parametrize("job", ["serverless.py", "regions.py"])
def test_the_tools_that_need_no_server_work_from_the_wheel(installed, versions, job, tmp_path):
    environment = installed(versions)
    done = subprocess.run(
        [environment.folder / "bin/python", shutil.copy(ROOT / "tests/install" / job, tmp_path)],
        env=environment.variables | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stderr


@pytest.mark.parametrize("versions", [OLD, NEW], ids="-".join)
def test_the_wheel_runs_the_main_job_and_catches_a_fault(installed, versions, tmp_path):
    run_the_main_job(installed(versions), tmp_path)


def test_the_wheel_and_the_checkout_are_small_enough_to_carry(tmp_path):
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    files = [Path(packed("wheel", tmp_path)), *(ROOT / name for name in tracked)]
    assert sum(file.stat().st_size for file in files) < 60e6


@pytest.mark.parametrize("versions", [OLD, NEW], ids="-".join)
def test_the_selftest_and_a_check_work_from_the_wheel(installed, versions, tmp_path):
    environment = installed(versions)
    assert "\nPassed" in environment.run("probe", "selftest", "-o", tmp_path).stdout
    (tmp_path / "train.py").write_text(scripts.PLAIN)
    environment.run("probe", "check", "-o", tmp_path, "--", "python", tmp_path / "train.py")


@pytest.mark.parametrize(("job", "bench"), [(OLD, NEW), (NEW, OLD)], ids="-".join)
def test_the_archive_serves_a_job_with_another_torch(installed, unpacked, job, bench, tmp_path):
    trainer, host = installed(job), installed(bench)
    host.run("probe-fit")
    path = f"{unpacked}/bin:{outside()['PATH']}"
    with (
        host.active(PATH=path, PROBE_PYTHON=str(host.folder / "bin/python")),
        LocalServer(tmp_path, ["--workers", "1"]) as server,
    ):
        train(trainer, server.config("mixed"), "after", "fault")
        rows = server.results("mixed")
    assert_caught(rows)
    assert rows[0]["reason"].endswith(f"(torch {job[1]} in the job, {bench[1]} on the bench)")
    for program in ("probe", "probe-server"):
        needed = bundle.dependencies(unpacked / "bin" / program).values()
        assert all(path.resolve().is_relative_to(unpacked) for path in needed)


def test_a_trainer_in_cpp_embeds_the_client(installed, unpacked, server, tmp_path):
    environment = installed(NEW)
    source, build = shutil.copytree(ROOT / "examples/cpp_trainer", tmp_path / "s"), tmp_path / "b"
    found = [f"-DCMAKE_PREFIX_PATH={unpacked}", f"-DPROBE_TORCH_DIR={environment.torch}"]
    environment.run("cmake", "-S", source, "-B", build, *found)
    environment.run("cmake", "--build", build, "--parallel", "2")
    assert [name for name in bundle.dependencies(build / "trainer") if "python" in name] == []

    environment.run(build / "trainer", server.config("cpp-sound"))
    rows = server.results("cpp-sound")
    passed = {(row["op"], row["phase"]) for row in rows if row["verdict"] == "pass"}
    assert {
        ("aten::tanh", "forward"),
        ("aten::tanh_backward", "backward"),
        ("aten::sub_.Tensor", "optimizer"),
    } <= passed
    assert server.probe("results", "cpp-sound").returncode == 0

    environment.run(build / "trainer", server.config("cpp-faulty"), "--fault")
    failed = server.results("cpp-faulty", "--verdict", "fail")
    assert [(row["op"], row["step"]) for row in failed] == [("aten::tanh", n) for n in range(3)]

    refused = environment.run(build / "trainer", tmp_path / "none.json", status=2)
    assert "none.json" in refused.stderr
    (tmp_path / "dump.json").write_text('{"task": "statistics", "dump_path": "dump"}')
    refused = environment.run(build / "trainer", tmp_path / "dump.json", status=2)
    assert "a dump folder needs Python" in refused.stderr


@pytest.mark.doc("docs/install.md")
def test_the_manuals_own_lines(installed, host, doc):
    environment = installed(NEW)
    environment.run("pip", "uninstall", "--yes", "probe")
    host.variables = environment.variables
    (host.folder / "dist").symlink_to(ROOT / "dist")
    for words in ("./dev wheel", "pip install", "probe-fit"):
        host.type(words)
    host.run("./dev package")
    for words in ("tar -xf", "export PATH", "export PROBE_PYTHON"):
        host.type(words)
    host.start(doc.take("probe-server"))
    host.run("command -v probe && probe health --tls-path my-certs", says="probe-0.1.0/bin/probe")

    # The test above builds the example, of which these two are the gist.
    example = (ROOT / "examples/cpp_trainer/CMakeLists.txt").read_text()
    assert all(line.split("#")[0].strip() in example for line in doc.take("find_").splitlines())
    include, loop = doc.take("#include").split("\n", 1)
    host.write("gist.cc", f"{include}\nint batches[2]; void TrainOn(int); int main() {{{loop}}}")
    host.run("g++ -std=c++20 -fsyntax-only -I probe-0.1.0/include gist.cc")


def test_an_install_from_a_git_url_does_the_same(installed, tmp_path):
    """What is installed is the work tree as it is, which need not have been committed."""
    environment, repository = installed(OLD), tmp_path / "repository"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test"]
    for words in (["init"], ["add", "--all"], ["-c", "user.email=test@localhost", "commit", "-m."]):
        subprocess.run([*git, *words], cwd=ROOT, check=True, capture_output=True)
    environment.install(f"git+file://{repository}")
    run_the_main_job(environment, tmp_path)
