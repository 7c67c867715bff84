"""The same model on torch, as transformers has it, and the example's service around that."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

Forward = Callable[[torch.Tensor], torch.Tensor]


def plain(folder: Path, dtype: str, masked: bool = True) -> Forward:
    config = transformers.BertConfig(**json.loads((folder / "config.json").read_text()))
    bert = transformers.BertModel(config, add_pooling_layer=False)
    bert.load_state_dict(load_file(folder / "model.safetensors"))
    bert.to("cuda", getattr(torch, dtype)).eval()

    @torch.inference_mode()
    def forward(tokens: torch.Tensor) -> torch.Tensor:
        mask = tokens >= 0
        x = bert(tokens.clamp(min=0), attention_mask=mask if masked else None)[0]
        return torch.nn.functional.normalize((x * mask[..., None]).sum(1, dtype=torch.float32))

    return forward


def graphed(folder: Path, dtype: str, example: np.ndarray) -> Forward:
    """With no mask, which transformers would look at on the host. So no token may be padding."""
    forward, tokens = plain(folder, dtype, masked=False), torch.as_tensor(example, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward(tokens)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = forward(tokens)

    def replay(given: torch.Tensor, weights: Forward = forward) -> torch.Tensor:
        """It holds `weights`, which the graph does not."""
        tokens.copy_(given)
        graph.replay()
        return out

    return replay


def on_arrays(forward: Forward) -> Callable[[np.ndarray], np.ndarray]:
    return lambda tokens: forward(torch.as_tensor(tokens, device="cuda")).cpu().numpy()


def move_to_torch(model: Any, folder: Path, dtype: str, threaded: bool) -> None:
    """Its batches need no padding rows."""
    forward = on_arrays(plain(folder, dtype))

    async def run(texts: list[list[int]]) -> list[np.ndarray]:
        tokens = np.full((len(texts), model.padded_length(texts[0])), -1, np.int32)
        for row, ids in zip(tokens, texts, strict=True):
            row[: len(ids)] = ids
        return list(await asyncio.to_thread(forward, tokens) if threaded else forward(tokens))

    model.run, model.prepare = run, lambda: asyncio.sleep(0)
