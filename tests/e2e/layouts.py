"""One small Llama, trained on the same batches in each of the ways that users lay a job out."""

from dataclasses import dataclass

import torch
import torch.distributed as dist

from probe import PrecisionDebugger
from trials import jobs
from trials.jobs import captured
from trials.ranks import on_ranks

BATCH, LENGTH, VOCABULARY = 4, 16, 96
FAULTY_LAYER = 1
STEPS_EACH = 10


@dataclass(frozen=True)
class Layout:
    attention: str = "sdpa"
    compiled: bool = False
    checkpointing: str = ""  # "reentrant" or "plain".
    optimizer: str = "plain"  # "foreach" or "fused".
    micro_batches: int = 1
    replicas: int = 1  # Ranks of DDP.
    shards: int = 1  # Ranks of FSDP2.
    columns: int = 1  # Ranks of tensor parallelism.
    stages: int = 1  # Ranks of a pipeline.
    # The ranks take their samples in turn, as from a DistributedSampler.
    dealt: bool = False
    autocast: bool = False
    padded: bool = False
    dropout: float = 0.0
    learning_rate: float = 1e-3
    steps: int = 2
    # An error of 2% in the faulty layer's MLP: in its "forward" or in its "gradient".
    fault: str = ""

    @property
    def ranks(self):
        return self.replicas * self.shards * self.columns * self.stages


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1.02


def build(layout):
    from transformers import LlamaConfig, LlamaForCausalLM  # noqa: PLC0415

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
        attention_dropout=layout.dropout,
        attn_implementation=layout.attention,
    )
    model = LlamaForCausalLM(config)
    mlp = model.model.layers[FAULTY_LAYER].mlp
    if layout.fault == "forward":
        mlp.register_forward_hook(lambda _module, _inputs, output: output * 1.02)
    if layout.fault == "gradient":
        mlp.register_forward_pre_hook(lambda _module, inputs: WrongGradient.apply(*inputs))
    if layout.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": layout.checkpointing == "reentrant"})
    return model


def distribute(model, layout):
    """Returns the model to call, and this rank's place among those that split the batch."""
    from torch.distributed.device_mesh import init_device_mesh  # noqa: PLC0415
    from torch.distributed.fsdp import fully_shard  # noqa: PLC0415
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    if layout.replicas > 1:
        return torch.nn.parallel.DistributedDataParallel(model), dist.get_rank()
    mesh = init_device_mesh("cpu", (layout.shards, layout.columns), mesh_dim_names=("dp", "tp"))
    for layer in model.model.layers:
        plan = {
            name: parallel.RowwiseParallel() if rows else parallel.ColwiseParallel()
            for name, _ in layer.named_modules()
            if name.endswith("_proj")
            for rows in [name.endswith(("o_proj", "down_proj"))]
        }
        if layout.columns > 1:
            parallel.parallelize_module(layer, mesh["tp"], plan)
        if layout.shards > 1:
            fully_shard(layer, mesh=mesh["dp"])
    if layout.shards > 1:
        fully_shard(model, mesh=mesh["dp"])
    return model, mesh["dp"].get_local_rank()


class Stage(torch.nn.Module):
    """Some of the model's layers, under the names that they have in the whole."""

    def __init__(self, whole, first):
        super().__init__()
        self.model, self.lm_head = whole.model, None if first else whole.lm_head
        kept = range(1) if first else range(1, len(whole.model.layers))
        self.model.layers = torch.nn.ModuleDict({str(i): whole.model.layers[i] for i in kept})
        setattr(self.model, "norm" if first else "embed_tokens", None)

    def forward(self, x):
        if self.lm_head is None:
            x = self.model.embed_tokens(x)
        angles = self.model.rotary_emb(x, position_ids=torch.arange(LENGTH)[None])
        for layer in self.model.layers.values():
            x = layer(x, position_embeddings=angles)
        return x if self.lm_head is None else self.lm_head(self.model.norm(x))


def pipeline(whole, layout):
    """Returns this rank's stage, and a function that runs one batch through the pipeline."""
    from torch.distributed import pipelining  # noqa: PLC0415

    def loss(logits, tokens):
        return whole.loss_function(logits, tokens, VOCABULARY)

    first = dist.get_rank() == 0
    model = Stage(whole, first)
    stage = pipelining.PipelineStage(model, dist.get_rank(), layout.stages, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, layout.micro_batches, loss_fn=loss)
    return model, lambda tokens: schedule.step(tokens) if first else schedule.step(target=tokens)


def train(layout):
    model, place = build(layout), 0
    batches = torch.randint(VOCABULARY, (layout.steps, BATCH, LENGTH))

    def run_batch(tokens):
        parts = layout.replicas * layout.shards
        tokens = tokens[place::parts] if layout.dealt else tokens.chunk(parts)[place]
        for part in tokens.chunk(layout.micro_batches):
            labels, mask = part, None
            if layout.padded:
                mask = (torch.arange(LENGTH) >= 3).expand_as(part)
                labels = part.masked_fill(torch.arange(LENGTH) <= 3, -100)
            with torch.autocast("cpu", torch.bfloat16, enabled=layout.autocast):
                loss = model(input_ids=part, attention_mask=mask, labels=labels).loss
            (loss / layout.micro_batches).backward()

    if layout.stages > 1:
        model, run_batch = pipeline(model, layout)
    elif layout.ranks > 1:
        model, place = distribute(model, layout)
    if layout.compiled:
        model = torch.compile(model)
    kind = {"foreach": False} if layout.optimizer == "plain" else {layout.optimizer: True}
    optimizer = torch.optim.AdamW(model.parameters(), layout.learning_rate, **kind)
    for tokens in batches:
        with captured(model):
            run_batch(tokens)
            optimizer.step()
            optimizer.zero_grad()


def train_each(layouts):
    for number, layout in enumerate(layouts):
        PrecisionDebugger.set_init_step(STEPS_EACH * number)
        torch.manual_seed(0)
        torch.compiler.reset()
        train(layout)


def run(config, layouts):
    """Trains the layouts in turn, in one job. They must all have as many ranks."""
    if layouts[0].ranks > 1:
        on_ranks(config, layouts[0].ranks, train_each, layouts)
    else:
        jobs.run(config, train_each, layouts)


def steps_of(number):
    return f"--step={STEPS_EACH * number}-{STEPS_EACH * number + 1}"
