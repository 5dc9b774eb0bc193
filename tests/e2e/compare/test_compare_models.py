"""Sound runs of other kinds of model, and other optimizers, have no finding."""

import pytest
import torch
import torch.nn.functional as F

from tests.e2e.comparisons import compared
from tests.e2e.dumps import dump
from trials import jobs
from trials.jobs import captured
from trials.local_server import LocalServer

pytestmark = pytest.mark.slow
SIZES = {"vocab_size": 200, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}


def build(name):
    """The model, and a function that gives the loss of a new batch."""
    if name == "lstm":
        model = torch.nn.ModuleList([torch.nn.LSTM(24, 48), torch.nn.Linear(48, 1)])
        return model, lambda: F.mse_loss(
            model[1](model[0](torch.randn(9, 64, 24))[0]).float(), torch.ones(9, 64, 1)
        )

    import transformers  # noqa: PLC0415

    if name == "resnet":
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1])
        model = transformers.ResNetForImageClassification(config)
        return model, lambda: model(torch.randn(8, 3, 32, 32), labels=torch.arange(8) % 2).loss
    if name == "bert":
        model = transformers.BertForMaskedLM(
            transformers.BertConfig(num_attention_heads=2, **SIZES)
        )
    else:
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(num_attention_heads=2, **SIZES)
        )
    mask = (torch.arange(40) < torch.arange(33, 41)[:, None]).long()

    def loss():
        ids = torch.randint(200, (8, 40))
        return model(input_ids=ids, attention_mask=mask, labels=ids).loss

    return model, loss


def train(name, threads, bf16):
    torch.set_num_threads(threads)
    model, loss_of = build(name)
    kind = torch.optim.SGD if name == "resnet" else torch.optim.AdamW
    optimizer = kind(
        model.parameters(), 1e-2 if name == "resnet" else 1e-3, foreach=name == "llama"
    )
    for _ in range(3):
        with captured(model):
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                loss = loss_of()
            (loss / loss.item()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("name", ["bert", "llama", "resnet", "lstm"])
@pytest.mark.parametrize(("where", "task"), [("folder", "statistics"), ("server", "tensor")])
def test_threads_and_bfloat16_are_only_rounding(tmp_path, name, where, task):
    # oneDNN has no LSTM in bfloat16 for every processor.
    settings = [(1, False), (3, False), *([] if name == "lstm" else [(1, True)])]
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        runs = [f"run{i}" for i in range(len(settings))]
        for i, setting in enumerate(settings):
            if where == "server":
                jobs.run(server.config(runs[i], task, level="mix"), train, name, *setting)
            else:
                runs[i] = dump(tmp_path / runs[i], train, name, *setting, task=task, level="mix")
        results = [compared(run, runs[0], run=server.probe) for run in runs[1:]]
    assert [(f["name"], f["step"], f["reason"]) for r in results for f in r.findings] == []
    assert {result.status for result in results} == {0}
