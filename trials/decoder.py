"""A decoder layer of the size and kind that language models have.

llm        one layer of a 1B model (width 2,048) on 1,024 tokens: 44 million weights
llm-7b     one layer of a 7B model (width 4,096) on 2,048 tokens: 218 million weights
llm-tiny   the same operators at a size for tests
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

# width, heads, key-value heads, feed-forward width, vocabulary, tokens
SIZES = {
    "llm": (2048, 32, 4, 5632, 2048, 1024),
    "llm-7b": (4096, 32, 8, 14336, 2048, 2048),
    "llm-tiny": (64, 4, 2, 176, 257, 48),
}


def rotate(x: torch.Tensor) -> torch.Tensor:
    length, width = x.shape[-2:]
    angles = torch.outer(torch.arange(length).float(), 1e4 ** (-torch.arange(0, width, 2) / width))
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)


class Decoder(nn.Module):
    def __init__(
        self, width: int, heads: int, shared_heads: int, hidden: int, vocabulary: int
    ) -> None:
        super().__init__()
        self.head_width = width // heads
        self.tokens = nn.Embedding(vocabulary, width)
        self.norm1, self.norm2, self.norm3 = (nn.RMSNorm(width, 1e-5) for _ in range(3))
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (
            nn.Linear(width, shared_heads * self.head_width, bias=False) for _ in range(2)
        )
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids)
        h = self.norm1(x)
        q, k, v = (
            part(h).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for part in (self.q, self.k, self.v)
        )
        attended = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        x = x + self.down(F.silu(self.gate(h)) * self.up(h))
        return self.head(self.norm3(x)).flatten(0, 1)


def build(name: str, bf16: bool = False) -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    """Returns the model and a function that trains one step on new tokens and returns its loss."""
    torch.manual_seed(0)
    *shape, tokens = SIZES[name]
    model = Decoder(*shape)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    data = torch.Generator().manual_seed(1)

    def step() -> torch.Tensor:
        ids = torch.randint(shape[4], (1, tokens + 1), generator=data)
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = F.cross_entropy(model(ids[:, :-1]), ids[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step
