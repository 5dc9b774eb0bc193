"""probe's folder against msprobe 8.1.1's, for one step of the same workloads.

Each file of tests/data/msprobe holds the config that msprobe was given, and the dump.json and
construct.json that it wrote.
"""

import json
import lzma
from pathlib import Path

import pytest

from tests.e2e.dumps import Dump, leaves
from trials import faults, jobs, training

SAMPLES = Path(__file__).parents[2] / "data" / "msprobe"
STATISTICS = ("Max", "Min", "Mean", "Norm")


def train_as_sample(name):
    if name.endswith("wrong_epsilon"):
        training.train_with(faults.FAULTS["wrong_epsilon"])
    else:
        training.train(name.split("_")[0], 1)


def without_its_own_hooks(entries):
    return {name: entry for name, entry in entries.items() if "Tensor.view_as" not in name}


def assert_same_leaf(ours, theirs, place):
    if not isinstance(theirs, dict) or "shape" not in theirs:
        assert ours == theirs, place
        return
    assert list(ours) == list(theirs), place
    for key in ("type", "dtype", "shape", "requires_grad", "data_name"):
        assert ours.get(key) == theirs.get(key), place
    # msprobe reads a 0-d tensor too late, when the call has already added to it.
    if theirs["shape"] == [] and ".input_args.0" in place and "add_" in place:
        assert ours["Max"] == theirs["Max"] - 1
        return
    # The samples' processor rounded otherwise, so only integers have the same checksum.
    if "int" in theirs["dtype"]:
        assert ours.get("md5") == theirs.get("md5"), place
    # The gradient of a bias in front of a norm is rounding noise, which Adam scales up.
    noise = 1e-3 if "addcdiv_" in place else 1e-6
    scale = max(abs(theirs["Max"]), abs(theirs["Min"]))
    for key in STATISTICS:
        assert ours[key] == pytest.approx(theirs[key], rel=1e-4, abs=1e-4 * scale + noise), place


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name[:-8])
def test_records_are_msprobes(sample, tmp_path):
    theirs = json.loads(lzma.decompress(sample.read_bytes()))
    config = tmp_path / "config.json"
    config.write_text(json.dumps({**theirs["config"], "dump_path": str(tmp_path)}))
    jobs.run(config, train_as_sample, sample.name[:-8])
    dump = Dump(tmp_path)

    ours, expected = dump.records(), without_its_own_hooks(theirs["dump"]["data"])
    assert list(ours) == list(expected)
    for name, record in expected.items():
        assert list(ours[name]) == list(record)
        for (path, leaf), (their_path, their_leaf) in zip(
            leaves(ours[name]), leaves(record), strict=True
        ):
            assert path == their_path
            assert_same_leaf(leaf, their_leaf, name + path)

    parents = without_its_own_hooks(theirs["construct"])
    for index, table in enumerate(("tokens", "positions") if parents else ()):
        # msprobe has already closed a module whose inputs need no gradient.
        parents[f"Functional.embedding.{index}.backward"] = f"Module.{table}.Embedding.backward.0"
    assert dump.file("construct") == parents
