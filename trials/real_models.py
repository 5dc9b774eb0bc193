"""Pretrained models with one training step each. They are downloaded from huggingface.co."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers

NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    "t5-small": "google-t5/t5-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet-50": "microsoft/resnet-50",
}
TEXTS = [
    "The loss curve drifted after the move to the new accelerator, and nobody could say why.",
    "A kernel is a small program that computes one operator.",
    "Rounding errors add up slowly, unless the accumulator is narrow.",
    "She compared the two runs step by step until they parted, late on the second night.",
]


def _language_loss(name: str) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(NAMES[name])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    if name == "minilm":
        encoder = transformers.AutoModel.from_pretrained(NAMES[name])

        def contrastive() -> torch.Tensor:
            states = encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]
            sentences = F.normalize(states.sum(1), dim=1)
            return F.cross_entropy(20 * sentences[:2] @ sentences[2:].T, torch.arange(2))

        return encoder, contrastive
    auto = (
        transformers.AutoModelForSeq2SeqLM
        if name == "t5-small"
        else transformers.AutoModelForCausalLM
    )
    model = auto.from_pretrained(NAMES[name])
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return model, lambda: model(**batch, labels=labels).loss


def _image_loss(name: str) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    model = transformers.AutoModelForImageClassification.from_pretrained(NAMES[name])
    # Smooth fields, since neighbouring pixels of real pictures are alike.
    pixels = F.interpolate(torch.randn(4, 3, 12, 12), size=96, mode="bicubic")
    labels = torch.randint(1000, (4,))
    return model, lambda: model(pixel_values=pixels, labels=labels).loss


def build(name: str, bf16: bool = False) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    """As workloads.build does."""
    torch.manual_seed(0)
    model, compute_loss = _image_loss(name) if name == "resnet-50" else _language_loss(name)
    optimizer = torch.optim.AdamW(model.train().parameters(), 5e-5)

    def step() -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = compute_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step
