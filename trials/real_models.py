"""Pretrained models in training, on real text, pictures and speech.

The models are downloaded from huggingface.co. The text is Python's manual and a licence notice, the
pictures are cut from the photograph that matplotlib ships, and the speech is the LibriVox reading
in Debian's package pocketsphinx-testdata.

Those in CUT are made small enough for twenty steps of every call to be judged, in ways that leave
their activations, and so their confidence, as they were. They keep their whole vocabulary, since
the length of a softmax decides its rounding. The table of tokens is then most of the model, so it
is frozen in most steps.
"""

import itertools
import pydoc_data.topics
import re
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.cbook
import matplotlib.image
import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import nn

NAMES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny": "openai/whisper-tiny",
    "resnet-18": "microsoft/resnet-18",
    "t5-small": "google-t5/t5-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet-50": "microsoft/resnet-50",
}
CUT = ("smollm2", "distilgpt2", "whisper-tiny", "resnet-18")
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
BATCHES = 4  # Training goes round them, so the model grows surer of them.
TABLE_PERIOD = 20  # A cut model trains its table of tokens in the last of this many steps.

Batch = dict[str, torch.Tensor]
Loss = Callable[[Batch], torch.Tensor]


def _text(name: str) -> list[Batch]:
    """Each batch has a passage that a language model knows by heart, and one that it does not."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(NAMES[name])
    notice = " ".join(Path(transformers.__file__).read_text().split("\n\n")[0].split("#")[3:])
    passages = (notice, pydoc_data.topics.topics["execmodel"][:2000])
    ids = [tokenizer(" ".join(text.split()))["input_ids"][:96] for text in passages]
    windows = torch.tensor(ids).unfold(1, 48, 16).unbind(1)
    return [{"input_ids": w.contiguous(), "labels": w.contiguous()} for w in windows]


def _speech(name: str) -> list[Batch]:
    if not SPEECH.exists():
        raise FileNotFoundError(f"{name} needs speech: apt-get install pocketsphinx-testdata")
    processor: Any = transformers.AutoProcessor.from_pretrained(NAMES[name])
    processor.tokenizer.set_prefix_tokens("english", "transcribe")
    batches = []
    lines = re.findall(r"<s>(.*) </s> \((.*)\)", (SPEECH / "transcription").read_text())
    for words, file in lines[-BATCHES:]:
        with wave.open(str(SPEECH / f"{file}.wav")) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        ids = torch.tensor([processor.tokenizer(words).input_ids])
        batches.append(
            {
                "input_features": features[..., :640].contiguous(),  # The first 6.4 s of 30.
                "decoder_input_ids": ids[:, :-1],
                "labels": ids[:, 1:],
            }
        )
    return batches


def _pictures(model: nn.Module) -> list[Batch]:
    """Crops of one photograph. Half have the label that the model gives, and half a wrong one."""
    file = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    photograph = torch.tensor(matplotlib.image.imread(file)).permute(2, 0, 1) / 255
    batches = []
    for _ in range(BATCHES):
        crops = [photograph[:, y : y + 384, x : x + 384] for y, x in torch.randint(128, (4, 2))]
        pixels = (F.interpolate(torch.stack(crops), size=128, mode="area") - 0.45) / 0.225
        labels = model(pixel_values=pixels).logits.argmax(1)
        labels[2:] = torch.randint(1000, (2,))
        batches.append({"pixel_values": pixels, "labels": labels})
    return batches


def _cut_layers(model: nn.Module, stacks: list[nn.ModuleList], batches: list[Batch]) -> Loss:
    """Keeps the last layer of each stack. What the others added to the hidden states of a batch
    is worked out once, and then added as a constant.
    """
    entering: list[torch.Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, args: entering.append(args[0]))
        for layers in stacks
        for layer in (layers[0], layers[-1])
    ]
    added = {}
    for batch in batches:
        model(**batch)
        added[id(batch)] = [
            last - first for first, last in zip(entering[::2], entering[1::2], strict=True)
        ]
        entering.clear()
    for hook in hooks:
        hook.remove()
    to_add: list[torch.Tensor] = []
    for layers in stacks:
        del layers[:-1]
        layers[0].register_forward_pre_hook(
            lambda _, args: (args[0] + to_add.pop(0).to(args[0].dtype), *args[1:])
        )

    def loss(batch: Batch) -> torch.Tensor:
        to_add.extend(added[id(batch)])
        return model(**batch).loss

    return loss


def _contrastive(encoder: nn.Module, batch: Batch) -> torch.Tensor:
    halves = batch["input_ids"].view(4, -1)
    sentences = F.normalize(encoder(halves).last_hidden_state.sum(1), dim=1)
    return F.cross_entropy(20 * sentences[::2] @ sentences[1::2].T, torch.arange(2))


@torch.no_grad()
def _load(name: str) -> tuple[Any, list[Batch], Loss]:
    def pretrained(auto: Any) -> Any:
        model = auto.from_pretrained(NAMES[name], dtype=torch.float32)
        model.config.use_cache = False
        return model

    if name.startswith("resnet"):
        model = pretrained(transformers.AutoModelForImageClassification)
        return model, _pictures(model), lambda batch: model(**batch).loss
    if name == "minilm":
        model = pretrained(transformers.AutoModel)
        return model, _text(name), lambda batch: _contrastive(model, batch)
    if name == "t5-small":
        model = pretrained(transformers.AutoModelForSeq2SeqLM)
        return model, _text(name), lambda batch: model(**batch).loss
    if name == "whisper-tiny":
        model, batches = pretrained(transformers.AutoModelForSpeechSeq2Seq), _speech(name)
        encoder, frames = model.model.encoder, batches[0]["input_features"].shape[-1] // 2
        encoder.embed_positions = nn.Embedding.from_pretrained(
            encoder.embed_positions.weight[:frames].clone()
        )
        model.config.max_source_positions = frames
        stacks = [encoder.layers, model.model.decoder.layers]
    else:
        model, batches = pretrained(transformers.AutoModelForCausalLM), _text(name)
        stacks = [model.model.layers if name == "smollm2" else model.transformer.h]
    return model, batches, _cut_layers(model, stacks, batches)


def build(
    name: str, bf16: bool = False, pure: bool = False
) -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    """As workloads.build does. With `pure` the weights are in bfloat16 too, with no autocast."""
    torch.manual_seed(0)
    model, batches, compute_loss = _load(name)
    if pure:
        model.to(torch.bfloat16)
        for batch in batches:
            batch.update({k: v.bfloat16() for k, v in batch.items() if v.is_floating_point()})
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = (
        torch.optim.SGD(weights, 1e-3, momentum=0.9)
        if name.startswith("resnet")
        else torch.optim.AdamW(weights, 1e-4)
    )
    upcoming, numbers = itertools.cycle(batches), itertools.count(1)

    def step() -> torch.Tensor:
        if name in CUT and not name.startswith("resnet"):
            model.get_input_embeddings().requires_grad_(next(numbers) % TABLE_PERIOD == 0)
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16 and not pure):
            loss = compute_loss(next(upcoming))
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step
