"""A sentence-embedding service with OpenAI's API, on every GPU. It needs no shader compiler.

    python examples/embeddings.py --log jobs.jsonl
    curl 127.0.0.1:8000/v1/embeddings --json '{"input": ["A cat sat.", "A dog stood."]}'
    curl 127.0.0.1:8000/metrics

The model is a BERT with mean pooling, from Hugging Face or from a folder. A text is cut off at the
model's limit, which for the default one is 256 tokens. Input is text, not token ids. Each API key
is a tenant: none is checked.
"""

import argparse
import asyncio
import base64
import contextlib
import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from huggingface_hub import snapshot_download
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, BeforeValidator, Field
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import gpuq
from gpuq import lang, ops

SETTINGS = ["config.json", "sentence_bert_config.json", "1_Pooling/config.json", "tokenizer.json"]
WEIGHTS = "model.safetensors"
KIND = ["bert", "gelu", "pooling_mode_mean_tokens"]
PAD = -1
MOST_TEXTS, MOST_TOKENS = 64, 4096  # in one batch


@gpuq.elementwise
def gelu(x, bias):
    x += bias
    return 0.5 * x * (1 + math.erf(x * math.sqrt(0.5)))


@gpuq.jit(local_size=128)
def add_and_norm(x, bias, residual, scale, shift, epsilon, width: lang.Const):
    text, token, lane = lang.index()
    row, values = x[text, token], lang.local(-(-width // 128), np.float32)
    total = spread = 0
    for k in range(lane, width, 128):
        values[k // 128] = row[k] + bias[k] + residual[text % len(residual), token, k]
        total += values[k // 128]
    mean = lang.group_sum(total) / width
    for k in range(lane, width, 128):
        spread += (values[k // 128] - mean) ** 2
    factor = 1 / math.sqrt(lang.group_sum(spread) / width + epsilon)
    for k in range(lane, width, 128):
        row[k] = (values[k // 128] - mean) * factor * scale[k] + shift[k]


@gpuq.jit(local_size=32)
def softmax(scores, tokens, length: lang.Const):
    text, query, lane = lang.index()
    row, values = scores[text, query], lang.local(-(-length // 32), np.float32)
    peak, total = -1e30, 0
    for n in range(len(values)):
        k = min(32 * n + lane, length - 1)
        values[n] = np.where(32 * n + lane < length and tokens[text, k] != PAD, row[k], -math.inf)
        peak = max(peak, values[n])
    peak = lang.group_max(peak)
    for n in range(len(values)):
        values[n] = math.exp(values[n] - peak)
        total += values[n]
    factor = 1 / max(lang.group_sum(total), 1)
    for n in range(len(values)):
        if 32 * n + lane < length:
            row[32 * n + lane] = values[n] * factor


masked = gpuq.elementwise(lambda x, token: np.float32(x) if token != PAD else 0)
scaled = gpuq.elementwise(lambda x, squares: x / max(math.sqrt(squares), 1e-12))


def padded(count: int, least: int = 1) -> int:
    """Few shapes need few graphs."""
    return max(1 << (count - 1).bit_length(), least)


class Model:
    def __init__(self, name: str, dtype: str) -> None:
        files = [*SETTINGS, WEIGHTS]
        path = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
        self.config, limits, pool, rules = (json.loads((path / f).read_bytes()) for f in SETTINGS)
        modes = [key for key in pool if key.startswith("pooling_mode") and pool[key]]
        if [self.config["model_type"], self.config["hidden_act"], *modes] != KIND:
            raise SystemExit(f"{name} is not a BERT with GELU and mean pooling, as this needs.")
        self.width, self.heads = self.config["hidden_size"], self.config["num_attention_heads"]
        self.longest = limits["max_seq_length"]
        rules["padding"] = None
        rules["truncation"] = {"max_length": self.longest, "strategy": "LongestFirst", "stride": 0}
        words = Tokenizer.from_str(json.dumps(rules))
        self.tokenizer = words.compile() if hasattr(words, "compile") else words  # from 1.0 on
        weights = load_file(path / WEIGHTS)
        for key in [key for key in weights if ".query." in key]:  # one product gives all three
            q, k, v = (weights.pop(key.replace("query", n)) for n in ("query", "key", "value"))
            weights[key] = np.concatenate([q / math.sqrt(self.width // self.heads), k, v])
        turned = {key: w if "embeddings" in key else w.T for key, w in weights.items()}
        self.weights = {key: gpuq.asarray(each, dtype) for key, each in turned.items()}

    def part(self, name: str) -> tuple[gpuq.Buffer, gpuq.Buffer]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def norm(self, name: str, x: gpuq.Buffer, bias: gpuq.Buffer, residual: gpuq.Buffer) -> None:
        arguments = *self.part(f"{name}.LayerNorm"), self.config["layer_norm_eps"], self.width
        gpuq.dispatch(add_and_norm, x, bias, residual, *arguments, threads=(*x.shape[:2], 128))

    def project(self, name: str, x: gpuq.Buffer, residual: gpuq.Buffer) -> gpuq.Buffer:
        weight, bias = self.part(f"{name}.dense")
        self.norm(name, result := x @ weight, bias, residual)
        return result

    @gpuq.recorded(by="shape", max_graphs=512)
    def forward(self, tokens: gpuq.Buffer, out: gpuq.Buffer) -> None:
        (texts, length), tables = tokens.shape, ("word", "position", "token_type")
        words, places, kinds = (self.weights[f"embeddings.{n}_embeddings.weight"] for n in tables)
        x = ops.take(words, tokens, axis=0)
        self.norm("embeddings", x, kinds[0], places[None])
        for layer in (f"encoder.layer.{n}" for n in range(self.config["num_hidden_layers"])):
            weight, bias = self.part(f"{layer}.attention.self.query")
            mixed, all_three = gpuq.empty_like(x), x @ weight
            all_three += bias
            q, k, v = all_three.reshape(texts, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            scores = q @ k.transpose(0, 1, 3, 2)
            rows = scores.reshape(texts, -1, length)
            gpuq.dispatch(softmax, rows, tokens, length, threads=(*rows.shape[:2], 32))
            by_head = mixed.reshape(texts, length, self.heads, -1).transpose(0, 2, 1, 3)
            ops.matmul(scores, v, out=by_head)
            x = self.project(f"{layer}.attention.output", mixed, x)
            weight, bias = self.part(f"{layer}.intermediate.dense")
            x = self.project(f"{layer}.output", gelu(x @ weight, bias), x)
        total = ops.sum(masked(x, tokens[..., None]), axis=1)
        scaled(total, ops.sum(total * total, axis=1, keepdims=True), out=out)

    def encode(self, texts: list[str]) -> list[list[int]]:
        with gpuq.span("tokenize"):
            return [self.tokenizer.encode(text).ids for text in texts]

    def padded_length(self, ids: list[int]) -> int:
        return min(padded(len(ids), 16), self.longest)

    async def run(self, texts: list[list[int]]) -> list[np.ndarray]:
        tokens = np.full((padded(len(texts)), self.padded_length(texts[0])), PAD, np.int32)
        for row, ids in zip(tokens, texts, strict=False):
            row[: len(ids)] = ids
        out = gpuq.empty((len(tokens), self.width))
        self.forward(gpuq.asarray(tokens), out)
        return list(await gpuq.download(out[: len(texts)]))

    async def prepare(self) -> None:
        """Record each shape of batch, and build its pipelines, so that no request waits for it."""
        for length in {self.padded_length([0] * n) for n in range(1, self.longest + 1)}:
            for texts in {padded(n) for n in range(1, min(MOST_TEXTS, MOST_TOKENS // length) + 1)}:
                tokens, out = gpuq.empty((texts, length), "int32"), gpuq.empty((texts, self.width))
                await self.forward.prepare(tokens, out)


Text = Annotated[str, Field(min_length=1, max_length=100_000)]
Texts = Annotated[list[Text], Field(min_length=1, max_length=2048)]


class Query(BaseModel):
    input: Annotated[Texts, BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def failure(status: int, message: str, **headers: str) -> JSONResponse:
    kind = "invalid_request_error" if status == 400 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status, headers)


def service(model: Model, name: str, timeout: float) -> FastAPI:
    by_length = {"key": model.padded_length, "cost": model.padded_length, "max_cost": MOST_TOKENS}
    embed_one = gpuq.batched(MOST_TEXTS, 0, devices="all", **by_length)(model.run)

    async def embed(texts: list[list[int]], tenant: str, seconds: float) -> list[np.ndarray]:
        size = sum(map(len, texts)).bit_length() // 3  # a cost is learnt for each scope's name
        async with gpuq.scope(f"embed {max(size, 2)}", tenant=tenant, timeout=seconds):
            if len(texts) == 1:
                return [await embed_one(texts[0])]
            return await asyncio.gather(*map(embed_one, texts))

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI):
        for device in gpuq.devices():
            with gpuq.use(device):
                await model.prepare()
        for _ in range(2):  # a new name admits only a few at once, and a first run may be slow
            await embed([[0]], "", 600)
        yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/embeddings")
    async def embeddings(query: Query, request: Request) -> JSONResponse:
        if query.dimensions not in (None, model.width):
            return failure(400, f"dimensions: {name} gives {model.width}, and no other number.")
        texts = query.input
        brief = sum(map(len, texts)) < 2000  # and so quicker than handing it to a thread
        tokens = model.encode(texts) if brief else await asyncio.to_thread(model.encode, texts)
        key = request.headers.get("authorization", "")  # which must not get into the log
        vectors = await embed(tokens, hashlib.sha256(key.encode()).hexdigest()[:16], timeout)
        raw, count = query.encoding_format == "base64", sum(map(len, tokens))
        shown = [base64.b64encode(each).decode() if raw else each.tolist() for each in vectors]
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(shown)]
        usage = {"prompt_tokens": count, "total_tokens": count}
        return JSONResponse({"object": "list", "data": data, "model": name, "usage": usage})

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return failure(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")

    @app.exception_handler(gpuq.GpuqError)
    async def unserved(request: Request, error: gpuq.GpuqError) -> JSONResponse:
        statuses = {gpuq.OverloadedError: 429, gpuq.DeadlineError: 504}
        wait = {"Retry-After": str(math.ceil(getattr(error, "retry_after", 1)))}
        return failure(statuses.get(type(error), 503), str(error), **wait)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve sentence embeddings over HTTP.")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"])
    parser.add_argument("--timeout", type=float, default=30, help="seconds, for each request")
    parser.add_argument("--log", help="a file for the job log")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    options = parser.parse_args()
    gpuq.telemetry.instrument(meter_provider=MeterProvider([PrometheusMetricReader()]))
    with contextlib.closing(gpuq.configure(log=options.log)):
        app = service(Model(options.model, options.dtype), options.model, options.timeout)
        uvicorn.run(app, host=options.host, port=options.port, access_log=False)
