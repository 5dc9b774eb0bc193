"""The callbacks, in the real Hugging Face Trainer and the real Lightning."""

import collections
import os
import subprocess
import sys

import pytest
import torch

from tests.e2e import scripts
from trials import jobs

STEPS, RESUMED_AT, ACCUMULATED = 4, 2, 2


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)

    def forward(self, x, labels):
        hidden = torch.nn.functional.dropout(torch.nn.functional.gelu(self.up(x)), 0.1)
        return {"loss": (self.down(hidden)[:, 0] - labels).square().mean()}


def samples():
    torch.manual_seed(0)
    return [{"x": x, "labels": x.sum()} for x in torch.randn(32, 8)]


def hugging_face(arguments, resumes):
    from transformers import Trainer, TrainingArguments  # noqa: PLC0415

    from probe.huggingface import ProbeCallback  # noqa: PLC0415

    data, model = samples(), Model()
    settings = TrainingArguments(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=ACCUMULATED,
        save_steps=RESUMED_AT,
        eval_strategy="steps",
        eval_steps=1,
        use_cpu=True,
    )
    callbacks = [] if arguments is None else [ProbeCallback(**arguments)]
    trainer = Trainer(model, settings, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    if resumes:
        trainer.evaluate()
    trainer.train(resume_from_checkpoint=f"out/checkpoint-{RESUMED_AT}" if resumes else None)
    return model


def lightning(arguments, resumes):
    import lightning.pytorch as pl  # noqa: PLC0415

    from probe.lightning import ProbeCallback  # noqa: PLC0415

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Model()

        def training_step(self, batch):
            return self.net(**batch)

        def validation_step(self, batch):
            self.net(**batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    loader, module = torch.utils.data.DataLoader(samples(), 2), Module()
    folder = "resumed" if resumes else "out"
    saving = pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = pl.Trainer(
        max_steps=STEPS,
        accumulate_grad_batches=ACCUMULATED,
        val_check_interval=3,  # In the middle of a step.
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        callbacks=[saving] + ([] if arguments is None else [ProbeCallback(**arguments)]),
    )
    if resumes:
        trainer.validate(module, loader)
    trainer.fit(
        module, loader, loader, ckpt_path=f"out/step={RESUMED_AT}.ckpt" if resumes else None
    )
    return module


def weights(trainer, folder, arguments, resumes):
    os.chdir(folder)
    return [p.detach().numpy().tobytes() for p in trainer(arguments, resumes).parameters()]


def batches_by_step(server, run):
    rows = server.results(run)
    assert server.probe("results", run).returncode == 0
    assert {row["step"] for row in rows if row["phase"] == "optimizer"} == {r["step"] for r in rows}
    return collections.Counter(row["step"] for row in rows if row["op"] == "aten::gelu")


@pytest.mark.parametrize("trainer", [hugging_face, lightning])
def test_steps_are_the_trainers_and_training_is_unchanged(server, run, tmp_path, trainer):
    for resumes, keys, steps in ((False, {}, range(STEPS)), (True, {"step": [3]}, [3])):
        plain = jobs.run(None, weights, trainer, tmp_path, None, resumes).value
        arguments = {"config_path": server.config(run, **keys)}
        assert jobs.run(None, weights, trainer, tmp_path, arguments, resumes).value == plain
        assert batches_by_step(server, run) == dict.fromkeys(steps, ACCUMULATED)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [hugging_face, lightning])
def test_exec_follows_the_trainer_after_a_resume(server, run, tmp_path, trainer):
    jobs.run(None, weights, trainer, tmp_path, None, False)
    script = f"from {__name__} import *; {trainer.__name__}(None, True)"
    config = server.config(run, first_steps=1)
    subprocess.run(
        ["probe", "exec", "--config", config, "--", sys.executable, "-c", scripts.PLANT + script],
        cwd=tmp_path,
        check=True,
    )
    # The evaluation before it is captured as step 0, and does not use up `first_steps`.
    steps = [row["step"] for row in server.results(run, "--op", "gelu_backward")]
    assert steps == [RESUMED_AT] * ACCUMULATED


def test_importing_probe_imports_no_framework():
    names = {"transformers", "lightning", "pytorch_lightning", "pytest"}
    script = f"import sys, probe; assert not {names} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
