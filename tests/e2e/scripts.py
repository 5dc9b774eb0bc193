"""Training scripts that know nothing of probe. FAULT plants a faulty kernel on the last rank."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

PLANT = f"""
import os, sys, torch
sys.path.append({str(ROOT)!r})
if "FAULT" in os.environ and int(os.getenv("RANK", 0)) + 1 == int(os.getenv("WORLD_SIZE", 1)):
    from trials import faults
    planted = faults.plant(faults.FAULTS[os.environ["FAULT"]])
"""

# `AFTER` is a statement that runs after each step.
PLAIN = (
    PLANT
    + """
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(int(os.getenv("STEPS", 4))):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    print("trained step", step, flush=True)
    exec(os.getenv("AFTER", ""))
"""
)

HUGGING_FACE = (
    PLANT
    + """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
torch.manual_seed(0)
config = GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=2)
config.activation_function = "gelu"
config.initializer_range = 0.2
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (32, 8))]
arguments = TrainingArguments(
    "out", max_steps=3, per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True,
    save_strategy="no", disable_tqdm=True, ddp_backend="gloo" if "RANK" in os.environ else None)
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data).train()
"""
)

TWO_RANKS = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def variables(**added):
    return os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | added


def processes_in(folder):
    """The commands of those that work in that folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found
