"""Runs that make different calls are compared by their values."""

import sys
import types

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from tests.e2e.comparisons import compared
from tests.e2e.dumps import dump
from trials import jobs
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.ranks import on_ranks


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("values"), ["--workers", "0"]) as running:
        yield running


@pytest.fixture
def against(server, run):
    """Records `job` with each of two sets of options, and returns a function that compares them."""

    def record(job, tested, reference, level="L1", task="tensor"):
        for name, options in ((run, tested), (f"{run}-reference", reference)):
            jobs.run(server.config(name, task, level=level), with_options, job, options)
        return lambda *flags: compared(run, f"{run}-reference", *flags, run=server.probe)

    return record


def with_options(job, options):
    job(**options)


class Wrapper(nn.Module):
    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return next(self.children())(x)


def classifier(**options):
    """Two steps. `parts` are micro-batches, which hold different numbers of labels."""
    option = options.get
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 10))
    batches = [(torch.randn(16, 16), torch.randint(10, (16,))) for _ in range(2)]
    model.to(option("dtype", torch.float32))
    model[0].bias.requires_grad_(not option("frozen"))
    if option("adapted"):
        model[0] = Wrapper(base_layer=model[0])
        model = Wrapper(base_model=Wrapper(model=model))
    optimizer = torch.optim.AdamW(model.parameters(), option("lr", 1e-2), fused=option("fused"))
    scaler = torch.amp.GradScaler("cpu", enabled=bool(option("scaled")))
    parts, average = option("parts", 1), torch.zeros(32, 16)
    for x, labels in batches:
        labels[2:8] = -100
        with captured(model):
            for part, targets in zip(x.chunk(parts), labels.chunk(parts), strict=True):
                scores = model(part.to(option("dtype", torch.float32))).float()
                if option("mean_of_means"):
                    loss = F.cross_entropy(scores, targets) / parts
                else:
                    loss = F.cross_entropy(scores, targets, reduction="sum") / 10
                scaler.scale(loss * option("factor", 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if option("decay"):
                average.mul_(option("decay")).add_(model[0].weight.detach())


@pytest.mark.parametrize("level", ["L1", "mix"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"parts": 2}, None),
        ({"adapted": True, "fused": True}, None),
        ({"scaled": True}, None),
        ({"scaled": True, "fused": True, "parts": 2}, None),
        ({"parts": 2, "mean_of_means": True}, ("gradients", "weighted differently")),
        ({"parts": 2, "scaled": True, "factor": 4}, ("gradients", "is 4 times")),
        ({"parts": 2, "frozen": True}, ("gradients", "0.bias has a gradient only in the ref")),
        ({"fused": True, "lr": 1.02e-2}, ("update", "1.02 times")),
    ],
    ids=str,
)
def test_against_one_plain_batch(against, level, options, expected):
    result = against(classifier, options, {}, level)()
    if expected is None:
        assert (result.status, result.findings) == (0, []), result.notes
    else:
        assert result.findings[0]["cause"] == expected[0], result.findings
        assert expected[1] in result.findings[0]["reason"]


@pytest.mark.parametrize("task", ["statistics", "tensor"])
@pytest.mark.parametrize(("mean_of_means", "status"), [(False, 0), (True, 1)])
def test_dumps_of_micro_batches_compare_too(tmp_path, task, mean_of_means, status):
    tested, reference = (
        dump(tmp_path / name, with_options, classifier, options, task=task, level="mix")
        for name, options in (("a", {"parts": 2, "mean_of_means": mean_of_means}), ("b", {}))
    )
    assert compared(tested, reference).status == status


def test_other_calls_are_notes_unless_the_comparison_is_exact(server, run, against):
    compare = against(classifier, {"fused": True}, {})
    report = server.probe("compare", run, f"{run}-reference").stdout
    assert report.startswith("No divergence: the values agree, although the runs' calls differ.")
    assert "Differences that lead to the same values" in report
    assert compare("--exact").status == 1


@pytest.mark.parametrize(("lr", "lost"), [(1e-5, True), (1e-2, False)])
def test_updates_that_vanish_into_16_bit_weights_are_a_finding(server, run, against, lr, lost):
    result = against(classifier, {"dtype": torch.bfloat16, "lr": lr}, {"lr": lr})()
    assert [f["cause"] for f in result.findings] == ["rounding"] * lost
    if lost:
        assert "updates are lost to rounding" in result.findings[0]["reason"]
    else:
        assert "The modules that add the most: " in result.notes


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", 100 ** -torch.linspace(0.1, 1, 16), persistent=False)

    def forward(self, x):
        angles = torch.arange(len(x))[:, None] * self.inv_freq.float()
        return x * angles.cos().to(x.dtype)


def rotated(buffer="kept"):
    model = nn.Sequential(nn.Linear(16, 16).bfloat16(), Rotary(), nn.Linear(16, 4).bfloat16())
    if buffer == "rounded":
        model.bfloat16()
    if buffer == "unwritten":
        model[1].inv_freq.zero_()
    x = torch.randn(512, 16).bfloat16()
    with captured(model):
        model(x).float().square().mean().backward()


@pytest.mark.parametrize("level", ["L1", "mix"])
@pytest.mark.parametrize(("buffer", "cause"), [("rounded", "rounding"), ("unwritten", "weights")])
def test_a_buffer_is_named(against, buffer, cause, level):
    result = against(rotated, {"buffer": buffer}, {}, level)()
    assert result.causes()[0] == (cause, "1.inv_freq")


def decoded(cached=False, shift=0, temperature=0.6):
    """With `cached`, a prompt and then one token at a time."""
    from transformers import LlamaConfig, LlamaForCausalLM  # noqa: PLC0415

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=1, initializer_range=0.2, **sizes)
    model, tokens, cache = LlamaForCausalLM(config), torch.randint(50, (1, 6)), None
    with torch.no_grad(), captured(model):
        for positions in torch.arange(6).split([4, 1, 1] if cached else 6):
            given = positions[None] + (shift if cache else 0)
            out = model(tokens[:, positions], position_ids=given, past_key_values=cache)
            cache = out.past_key_values
            (out.logits / temperature).log_softmax(-1)


@pytest.mark.parametrize(
    ("options", "named"),
    [({}, None), ({"shift": -1}, "position_ids"), ({"temperature": 0.7}, "0.7, against 0.6")],
    ids=str,
)
def test_cached_decoding_pairs_with_the_whole_sequence(against, options, named):
    result = against(decoded, {"cached": True, **options}, {}, "mix")()
    assert result.status == (1 if named else 0), result.notes
    assert named is None or named in result.findings[0]["reason"]


def in_halves(halves=False, factor=1):
    """The pieces of the middle layer's output could lie along either of its dimensions."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Identity(), nn.Linear(8, 8))
    model[1].register_forward_hook(lambda _module, _inputs, output: output * factor)
    x = torch.randn(8, 4, 8)
    with captured(model):
        for part in x.chunk(2 if halves else 1, dim=1):
            model(part).square().sum().backward()


def test_a_mapping_file_gives_the_dimension_of_a_split_batch(tmp_path, against):
    compare = against(in_halves, {"halves": True, "factor": 1.02}, {}, "mix")
    (tmp_path / "join.yaml").write_text('"*": 1\n')
    assert "Module.1." in compare("--join", tmp_path / "join.yaml").findings[0]["module"]
    (tmp_path / "join.yaml").write_text('"*": batch\n')
    refused = compare("--join", tmp_path / "join.yaml")
    assert refused.status == 2
    assert "must be given the number of a dimension" in refused.notes


def shuffled(mixed=False, factor=1):
    """With `mixed`, micro-batches hold the same tokens in an order that no join undoes."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    x = torch.randint(-8, 8, (4, 4, 8)) / 4
    with captured(model):
        for part in x.transpose(0, 1).contiguous().chunk(2) if mixed else [x]:
            (factor * model(part).square().sum()).backward()


@pytest.mark.parametrize(("factor", "causes"), [(1, []), (1.02, ["gradients"])])
def test_values_that_cannot_be_joined_leave_the_gradients_to_decide(against, factor, causes):
    result = against(shuffled, {"mixed": True, "factor": factor}, {}, "mix")()
    assert [finding["cause"] for finding in result.findings] == causes
    assert "It is not clear how the passes or ranks" in result.notes


def with_dropout(parts=1):
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8))
    x = torch.randn(16, 8)
    with captured(model):
        for part in x.chunk(parts):
            torch.rand(parts)
            model(part).square().sum().backward()


def test_runs_that_draw_other_random_numbers_cannot_be_compared(against):
    result = against(with_dropout, {"parts": 2}, {}, "mix")()
    assert result.status == 2
    assert "Turn dropout off in both runs" in result.notes


def unwritten_view():
    x = torch.randn(4, 16)
    with captured():
        buffer = x.new_empty(8, 16)
        for half in buffer.chunk(2):
            half.copy_(x)
        buffer.sum()


def test_a_view_of_unwritten_memory_is_no_difference(against):
    assert against(unwritten_view, {}, {})().status == 0


@pytest.mark.parametrize(("lr", "causes"), [(1e-2, []), (2e-2, ["update"])])
def test_statistics_show_a_wrong_learning_rate(against, lr, causes):
    result = against(classifier, {"fused": True, "lr": lr}, {}, task="statistics")()
    assert [finding["cause"] for finding in result.findings] == causes


@pytest.mark.parametrize(("decay", "status"), [(0.99, 0), (0.5, 1)])
def test_what_follows_the_last_value_is_not_excused(against, decay, status):
    assert against(classifier, {"parts": 2, "decay": decay}, {"decay": 0.99})().status == status


def two_heads(squash=torch.sigmoid, parts=1, trains=False):
    model = nn.ModuleList([nn.Linear(16, 4), nn.Linear(16, 10)])
    x = torch.randn(16, 16)
    with captured(model), torch.set_grad_enabled(trains):
        for part in x.chunk(parts):
            _boxes, scores = squash(model[0](part)), model[1](part)
            if trains:
                scores.square().sum().backward()


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(("squash", "status"), [(torch.sigmoid, 0), (torch.tanh, 1)])
def test_an_output_that_no_loss_reads_is_compared_too(against, trains, squash, status):
    tested = {"squash": squash, "parts": 2, "trains": trains}
    assert against(two_heads, tested, {"trains": trains})().status == status


def attended(weights=False, trains=False):
    model, x = nn.MultiheadAttention(16, 2, batch_first=True).train(trains), torch.randn(4, 6, 16)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        with captured(model), torch.set_grad_enabled(trains):
            loss = model(x, x, x, need_weights=weights)[0].square().mean()
            if trains:
                loss.backward()
                optimizer.step()


@pytest.mark.parametrize("trains", [False, True])
def test_a_flag_that_only_chooses_a_kernel_is_no_finding(against, trains):
    result = against(attended, {"weights": True, "trains": trains}, {"trains": trains})()
    assert (result.status, result.findings) == (0, [])


def gated(ranks=1, stride=2):
    """Each rank has a part of both halves of one weight, as in Megatron's gated MLP."""
    model, x = nn.Sequential(nn.Linear(8, 16, bias=False)), torch.randn(4, 8)
    if ranks > 1:
        state = types.SimpleNamespace(get_tensor_model_parallel_group=lambda: dist.group.WORLD)
        sys.modules["megatron.core.parallel_state"] = state
        whole = model[0].weight.detach().view(2, ranks, -1, 8)
        model[0].weight = nn.Parameter(whole[:, dist.get_rank()].flatten(0, 1).clone())
        vars(model[0].weight).update(
            tensor_model_parallel=True, partition_dim=0, partition_stride=stride
        )
    with captured(model):
        gate, up = F.linear(x, model[0].weight).chunk(2, -1)
        (F.silu(gate) * up).sum().backward()


@pytest.mark.parametrize(("stride", "causes"), [(2, []), (1, ["weights"])])
def test_shards_are_joined_by_megatrons_attributes(server, run, stride, causes):
    on_ranks(server.config(run), 2, gated, 2, stride)
    jobs.run(server.config(f"{run}-whole"), gated)
    result = compared(run, f"{run}-whole", run=server.probe)
    assert (result.status, [f["cause"] for f in result.findings][:1]) == (len(causes), causes)
