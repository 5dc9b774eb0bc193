"""Task free_benchmark with handler check."""

import csv
import math
import re
import types

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from probe import PrecisionDebugger
from probe._free_benchmark import perturbations
from probe._free_benchmark.preheat import Limit, Preheat
from probe_selftest import workloads
from tests.e2e.helpers import in_one_step
from trials import jobs, training
from trials.jobs import captured
from trials.mending import config_for
from trials.ranks import on_ranks

MODES = ["improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"]
HEADER = "rank,pert_mode,stage,step,api_name,max_rel,dtype,shape,output_index"


def rows_under(folder, name="free_benchmark.csv"):
    files = sorted(folder.glob(f"dump/*/*/{name}"))
    return [row for file in files for row in csv.DictReader(file.read_text().splitlines())]


@pytest.fixture
def check(tmp_path):
    """Runs a function in one step, and returns the rows by API, and standard error."""

    def run_job(function, *args, **section):
        done = jobs.run(config_for(tmp_path, **section), in_one_step, function, *args)
        assert "warning" not in done.stderr
        return {row["api_name"]: row for row in rows_under(tmp_path)}, done.stderr

    return run_job


def kernels(**functions):
    """Makes each function the API `My.<name>`."""
    module = types.SimpleNamespace(**functions)
    for name in functions:
        PrecisionDebugger.register_custom_api(module, name, "My")
    return module


def checked(stderr):
    return int(re.search(r"checked ([\d,]+) call", stderr)[1].replace(",", ""))


def train_both(names, steps, capture):
    return [training.train(n, steps, bf16, capture) for n in names for bf16 in (False, True)]


@pytest.fixture(scope="module")
def plain_fingerprints():
    return jobs.run(None, train_both, ["small", "cnn"], 1, False).value


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", MODES)
def test_healthy_training_raises_no_alarm_and_keeps_its_bits(
    tmp_path, plain_fingerprints, mode, stage
):
    config = config_for(tmp_path, pert_mode=mode, fuzz_stage=stage)
    done = jobs.run(config, train_both, ["small", "cnn"], 1, True)
    assert done.value == plain_fingerprints
    assert checked(done.stderr) > 20
    assert "none is unstable" in done.stderr
    assert "warning" not in done.stderr
    assert not list(tmp_path.glob("dump/**/*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", MODES)
def test_no_workload_raises_an_alarm_as_it_learns(tmp_path, mode, stage):
    config = config_for(tmp_path, pert_mode=mode, fuzz_stage=stage)
    done = jobs.run(config, train_both, workloads.NAMES, 3, True)
    assert done.value == jobs.run(None, train_both, workloads.NAMES, 3, False).value
    assert "none is unstable" in done.stderr


def unstable_among_stable(dtype):
    x = torch.randn(64, 64, dtype=dtype, requires_grad=True)
    angles = (torch.rand(64, 64) * 4e4 + 2e4).to(dtype).requires_grad_()
    stable = F.gelu(x @ x.detach().T / 32).softmax(1).sum(0)
    (torch.sin(angles) * stable).backward(torch.randn_like(x) * 1e-4)


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize(
    ("mode", "dtype"), [("add_noise", torch.float32), ("bit_noise", torch.bfloat16)]
)
def test_noise_flags_an_ill_conditioned_api_and_no_other(check, tmp_path, mode, dtype, stage):
    # Noise of msprobe's fixed size rounds away at such angles, and its floor hides such gradients.
    rows, stderr = check(unstable_among_stable, dtype, pert_mode=mode, fuzz_stage=stage)
    name = f"Torch.sin.0.{stage}"
    assert set(rows) == {name}
    assert list(rows[name].values()) == [
        *("0", mode, stage, "0", name, "symbol_flipping", str(dtype), "torch.Size([64, 64])", "")
    ]
    assert (tmp_path / "dump/step0/rank/free_benchmark.csv").read_text().startswith(HEADER + "\n")
    assert f"{name} is unstable in step 0" in stderr


def cancelling():
    torch.tensor([1024.0]) - torch.tensor([1024.0 - 2**-6])


def test_max_rel_is_the_ratio_less_one(check):
    rows, _ = check(cancelling, pert_mode="bit_noise")
    assert float(rows["Tensor.__sub__.0.forward"]["max_rel"]) == 2**-13 / 2**-6


def running_sum(x):
    total = torch.zeros_like(x[0])
    for row in x:
        total = total + row
    return total


def two_sums(first):
    x = torch.ones(400, dtype=torch.bfloat16)
    x[0] = first
    x.sum(0)
    kernels(total=running_sum).total(x)


@pytest.mark.parametrize(
    ("mode", "first"), [("improve_precision", 1), ("to_cpu", 1), ("change_value", 512)]
)
def test_a_narrow_accumulator_is_flagged_and_a_wide_one_is_not(check, mode, first):
    rows, _ = check(two_sums, first, pert_mode=mode)
    assert list(rows) == ["My.total.0.forward"]
    size = rows["My.total.0.forward"]["max_rel"]
    expected = {"improve_precision": 400 / 256 - 1, "change_value": 768 / 512 - 1}
    assert size == "" if mode == "to_cpu" else float(size) == pytest.approx(expected[mode])


def flaky_outputs():
    calls = iter(range(100))
    my = kernels(flaky=lambda x: (x + 1, x * (1 + 2**-22 * next(calls)), next(calls) // 1000))
    my.flaky(torch.rand(8) * 1e-6)
    kernels(counts=lambda x: (x, next(calls))).counts(torch.rand(2))


def test_no_change_flags_each_output_that_does_not_repeat(check):
    rows, _ = check(flaky_outputs, pert_mode="no_change")
    assert {name: (row["output_index"], row["dtype"]) for name, row in rows.items()} == {
        "My.flaky.0.forward": ("1", "torch.float32"),
        "My.counts.0.forward": ("1", "int"),
    }


def long_result():
    x = torch.ones(9 << 20)
    x[0] = 3e4
    torch.sin(x)


def test_the_first_piece_of_a_large_result_counts(check):
    assert list(check(long_result, pert_mode="bit_noise", list=["sin"])[0]) == [
        "Torch.sin.0.forward"
    ]


def nans():
    torch.acos(torch.tensor([0.5, 1.0]))
    torch.sqrt(torch.tensor([-1.0, 2.0, math.inf, math.nan]))


def test_a_nan_on_one_side_fails_and_on_both_sides_agrees(check):
    rows, _ = check(nans, pert_mode="bit_noise")
    assert {name: row["max_rel"] for name, row in rows.items()} == {"Torch.acos.0.forward": "inf"}


def overflowing():
    large = torch.tensor([1.0, 6e4], dtype=torch.float16)
    assert (large + large).tolist() == [2, math.inf]
    # In a container too, it is the CPU's result that may be an infinity.
    my = kernels(
        on_device=lambda x: [x + 1, x * x if x.dtype == torch.float16 else x],
        on_cpu=lambda x: [x + 1, x if x.dtype == torch.float16 else x / 0],
    )
    assert my.on_device(large)[1].tolist() == [1, math.inf]
    my.on_cpu(large)


def test_the_cpu_test_leaves_infinities_in_the_result_and_knows_whose_they_are(check):
    rows, _ = check(overflowing, pert_mode="to_cpu", fuzz_device="cpu")
    assert {name: row["output_index"] for name, row in rows.items()} == {
        "Tensor.__add__.0.forward": "",
        "My.on_device.0.forward": "1",
    }


def biased():
    def shifted(by):
        return lambda x: (x.float() + by).half() if x.dtype == torch.float16 else x

    my = kernels(up=shifted(1e-3), down=shifted(-1e-3), level=shifted(0))
    for kernel in (my.up, my.down, my.level):
        kernel(torch.rand(4096).half())


def test_a_bias_of_either_sign_fails_the_cpu_test(check):
    assert list(check(biased, pert_mode="to_cpu")[0]) == ["My.up.0.forward", "My.down.0.forward"]


def attention_gradients():
    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, is_causal=True)

    def leaking(q, k, v):
        """The query's gradient is a tenth too large in bfloat16."""
        return attend(Inexact.apply(q) / 2, k, v)

    my = kernels(leaking=leaking)
    for kernel in (attend, my.leaking):
        q, k, v = (torch.randn(4, 4, 64, 32) for _ in range(3))
        # Values with a common part make the query's gradient a small difference of large terms.
        operands = [
            x.bfloat16().requires_grad_() for x in (q, k, v + (4 if kernel is attend else 0))
        ]
        out = kernel(*operands)
        out.backward(torch.randn_like(out))


def test_the_cpu_test_allows_for_the_output_that_attention_keeps(check):
    section = {"pert_mode": "to_cpu", "fuzz_stage": "backward", "list": ["attention", "My."]}
    rows, stderr = check(attention_gradients, **section)
    assert checked(stderr) == 2
    assert {name: row["output_index"] for name, row in rows.items()} == {
        "My.leaking.0.backward": "0"
    }


def with_side_effects(debugged):
    own = torch.Generator().manual_seed(1)
    x, out = torch.rand(32, 8) + 1, torch.empty(0)
    mean, variance, table = torch.zeros(8), torch.ones(8), torch.rand(4, 4) + 3
    with captured() if debugged else torch.enable_grad():
        x.mul_(2).add_(x)
        x[1:, ::2] += 1
        x[0] = x[1]
        torch.add(x, 1, out=out)
        F.batch_norm(x, mean, variance, training=True)
        F.embedding(torch.tensor([1]), table, max_norm=1)
        drawn = [F.dropout(x), F.dropout(x * 1, inplace=True), torch.normal(x, 1, generator=own)]
    return training.fingerprint(
        [x, out, mean, variance, table, *drawn, own.get_state(), torch.get_rng_state()]
    )


@pytest.mark.parametrize("mode", ["no_change", "bit_noise"])
def test_in_place_and_random_apis_pass_and_take_effect_once(tmp_path, mode):
    done = jobs.run(config_for(tmp_path, pert_mode=mode), with_side_effects, True)
    assert done.value == jobs.run(None, with_side_effects, False).value
    assert (checked(done.stderr), rows_under(tmp_path)) == (10, [])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_noise_changes_every_element_above_the_floor_and_no_infinity(dtype):
    most = torch.finfo(dtype).max
    x = torch.tensor([0.02, -0.3, 1, -700, 6e4, 0, most, math.inf], dtype=dtype)
    for perturb in (perturbations.add_noise, perturbations.bit_noise):
        changed = perturb(x)
        assert (changed != x)[:6].tolist() == [True] * 5 + [False]
        assert torch.allclose(changed, x, rtol=torch.finfo(dtype).eps, atol=1e-4)
        assert perturb(x[:0]) is perturb(x[5:6]) is None


def test_change_value_swaps_the_first_and_last_slices():
    assert perturbations.change_value(torch.arange(3.0)).tolist() == [2, 1, 0]
    swapped = perturbations.change_value(torch.arange(8.0).view(2, 2, 2))
    assert swapped.flatten().tolist() == [6, 7, 2, 3, 4, 5, 0, 1]
    for shape in [(), (1,), (3, 0), (1, 1, 5)]:
        assert perturbations.change_value(torch.ones(shape)) is None


def identities():
    x = torch.randn(256).bfloat16()
    torch.clone(x), x * 1, x.float()


def test_a_flipped_bit_passes_through_a_bfloat16_identity(check):
    rows, stderr = check(identities, pert_mode="bit_noise")
    assert (rows, checked(stderr)) == ({}, 4)


def awkward_results():
    table = torch.randn(11, 11, requires_grad=True)
    F.embedding(torch.tensor([1, 2]), table, sparse=True).sum().backward()
    torch.linalg.svd(table)[1].sum().backward()


def test_a_sparse_gradient_is_checked_and_singular_vectors_are_not(check):
    section = {"pert_mode": "bit_noise", "fuzz_stage": "backward", "list": ["embedding", "svd"]}
    rows, stderr = check(awkward_results, **section)
    assert (rows, checked(stderr)) == ({}, 1)
    assert "left 1 call alone because their results are not unique" in stderr


def shared_input():
    x = torch.randn(16, requires_grad=True) * 1
    (torch.tanh(x) + 100 * x).sum().backward()


def test_other_consumers_of_an_input_do_not_count_against_its_gradient(check):
    rows, stderr = check(shared_input, pert_mode="no_change", fuzz_stage="backward", list=["tanh"])
    assert (rows, checked(stderr)) == ({}, 1)


def checkpointed_and_compiled(debugged):
    weight = torch.randn(8, 8, requires_grad=True)

    def segment(x):
        return F.dropout(torch.tanh(x @ weight)) @ weight

    compiled = torch.compile(lambda x: torch.cos(F.dropout(x) + len(x.tolist())), backend="eager")
    with captured() if debugged else torch.enable_grad():
        with torch.autocast("cpu"):
            x = checkpoint(segment, weight * 2, use_reentrant=False)
            x = checkpoint(segment, x, use_reentrant=True) @ weight
        (slope,) = torch.autograd.grad(torch.tanh(weight).sum(), weight, create_graph=True)
        (compiled(x).sum() + slope.square().sum()).backward()
        with torch.inference_mode():
            late = torch.func.vmap(torch.exp)(weight @ weight).add_(1)
    return training.fingerprint([weight.grad, late, torch.get_rng_state()])


@pytest.mark.parametrize("stage", ["forward", "backward"])
def test_checkpointing_and_transforms_keep_their_bits(tmp_path, stage):
    config = config_for(tmp_path, pert_mode="no_change", fuzz_stage=stage)
    done = jobs.run(config, checkpointed_and_compiled, True)
    assert done.value == jobs.run(None, checkpointed_and_compiled, False).value
    assert "none is unstable" in done.stderr
    assert "raised" not in done.stderr


def three_steps_of_sines():
    for _ in range(3):
        with captured():
            for _ in range(11):
                torch.sin(torch.tensor([3e4]))
            if dist.is_initialized():
                dist.all_reduce(torch.ones(2))


def test_scope_step_and_rank_choose_the_calls(tmp_path):
    stale = tmp_path / "dump/step1/rank1/free_benchmark.csv"
    stale.parent.mkdir(parents=True)
    stale.write_text(HEADER + "\n1,add_noise,forward,1,Torch.cos.0.forward,1,,,\n")
    top = {"step": [1], "rank": [1]}
    config = config_for(tmp_path, top, pert_mode="add_noise", scope=["Torch.sin.1.forward"])
    first, _ = on_ranks(config, 2, three_steps_of_sines)
    found = [(row["rank"], row["step"], row["api_name"]) for row in rows_under(tmp_path)]
    assert found == [("1", "1", "Torch.sin.1.forward")]
    assert "free_benchmark" not in first.stderr


def test_a_job_in_which_nothing_could_be_checked_says_so(check):
    _, stderr = check(cancelling)
    assert "NO call was checked" in stderr
    assert "left 1 call alone because they have no 16-bit tensor to widen" in stderr


def test_a_cpu_kernel_is_not_compared_with_itself(check):
    _, stderr = check(cancelling, pert_mode="to_cpu")
    assert "NO call was checked" in stderr
    assert "left 1 call alone because they ran on the CPU" in stderr


def raising():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(torch.ones(2, 3), torch.ones(2, 3))
    assert torch.ones(1).__add__("text") is NotImplemented
    my = kernels(picky=lambda x: x if x.item() == 1 else 1 / 0)
    assert my.picky(torch.ones(1)).item() == 1


def test_the_jobs_errors_reach_it_and_a_reruns_do_not(tmp_path):
    done = jobs.run(config_for(tmp_path, pert_mode="bit_noise"), in_one_step, raising)
    assert "running My.picky again raised ZeroDivisionError" in done.stderr


class Inexact(torch.autograd.Function):
    """Its gradient is a tenth too large in bfloat16."""

    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (2.2 if gradient.dtype == torch.bfloat16 else 2)


def resumed_job():
    my = kernels(inexact=Inexact.apply)
    PrecisionDebugger.set_init_step(100)
    for _ in range(4):
        with captured():
            x = torch.ones(8, dtype=torch.bfloat16, requires_grad=True)
            torch.tanh(my.inexact(x)).sum().backward()


def test_preheat_learns_in_backward_and_needs_no_step_zero(tmp_path):
    section = {"fuzz_stage": "backward", "list": ["My.", "tanh"], "preheat_step": 3}
    jobs.run(config_for(tmp_path, if_preheat=True, **section), resumed_job)
    learned = {
        r["api_name"]: (float(r["threshold"]), r["learning"])
        for r in rows_under(tmp_path, "preheat.csv")
    }
    assert learned["My.inexact"] == (pytest.approx(1.1, abs=0.005), "False")
    assert learned["Torch.tanh"] == (pytest.approx(1 + 1.05 / 4), "True")
    # Step 100 only counts, and step 101 still has the first limit.
    found = [(row["step"], row["api_name"]) for row in rows_under(tmp_path)]
    assert found == [("102", "My.inexact.0.backward"), ("103", "My.inexact.0.backward")]


@pytest.mark.parametrize(
    ("good", "bad", "limit", "learning"),
    [
        ([1.0, 1.6], [], 2.0, True),
        ([1.0], [], 1.25, True),
        ([], [1.3, 1.4], 1.3, False),
        ([1.1], [1.7], 1.5, False),
        ([1.3], [1.2], 1.5, True),
        ([], [1.0], 1.004, False),
        ([], [], 1.5, True),
    ],
)
def test_a_limit_follows_its_samples(good, bad, limit, learning):
    learner = Limit(1.004, 1.5, good=good, bad=bad)
    learner.learn()
    assert (learner.value, learner.learning) == (pytest.approx(limit), learning)


def test_samples_move_along_the_calls_from_step_to_step():
    preheat, sampled = Preheat(steps=4, max_sample=2), []
    for _ in range(5):
        sampled.append([number for number in range(1, 11) if preheat.count("Torch.add")])
        preheat.end_step()
    assert sampled == [[], [1, 5], [2, 6], [3, 7], []]


def test_an_api_that_the_cpu_cannot_run_gets_the_usual_limit_when_preheat_ends():
    preheat, limits = Preheat(steps=3, max_sample=2), []
    for _ in range(4):
        preheat.count("My.kernel")
        limits.append(preheat.limit("My.kernel", torch.bfloat16, 1.004).value)
        preheat.end_step()
    assert limits == [2.05, 2.05, 2.05, 1.004]
