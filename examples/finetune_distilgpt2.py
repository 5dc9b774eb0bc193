"""Fine-tunes distilbert/distilgpt2 with DDP on Gloo, under probe.

    torchrun --standalone --nproc-per-node 2 examples/finetune_distilgpt2.py CONFIG

Add `--fault wrong_epsilon --fault-rank 1`, say, to give one rank a faulty kernel.
"""

import argparse
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

from probe import PrecisionDebugger

sys.path.append(str(Path(__file__).resolve().parents[1]))
from trials import faults

MODEL = "distilbert/distilgpt2"
TEXTS = [
    "The loss curve drifted after the move to the new accelerator, and nobody could say why.",
    "A kernel is a small program that computes one operator.",
    "Rounding errors add up slowly, unless the accumulator is narrow.",
    "She compared the two runs step by step until they parted, late on the second night.",
    "Each rank holds a copy of the weights and a different part of the batch.",
    "The bench replays every call.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--fault", choices=faults.FAULTS, help="swap in a faulty kernel")
    parser.add_argument("--fault-rank", type=int, default=1)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    faulty = options.fault and rank == options.fault_rank
    planted = faults.plant(faults.FAULTS[options.fault]) if faulty else None

    torch.manual_seed(rank)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS[rank :: dist.get_world_size()], padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    # With dropout on the CPU, attention is made of plain operators, and each of them is checked.
    model = DistributedDataParallel(AutoModelForCausalLM.from_pretrained(MODEL).train())
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    debugger = PrecisionDebugger(options.config)
    for step in range(options.steps):
        debugger.start(model)
        loss = model(**batch, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        debugger.stop()
        debugger.step()
        print(f"rank {rank}, step {step}: loss {loss.item():.4f}", flush=True)
    del planted
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
