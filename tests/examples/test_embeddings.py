"""The embedding service, driven over loopback by OpenAI's own client."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import openai
import pytest
from huggingface_hub import hf_hub_download, snapshot_download
from support.service import serving
from tokenizers import Tokenizer, Truncation

EXAMPLE = Path(__file__).parents[2] / "examples" / "embeddings.py"
MODEL, AS_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "A cat sat on the mat.",
    "Hello",
    "Ünïcödé, 日本語 and an emoji 🙂",
    "The scheduler sends the jobs of many tasks to the GPU in one batch, " * 2,
    "far past the limit " * 100,
]


def client_of(link, key="one"):
    return openai.OpenAI(
        base_url=f"{link.base_url}/v1", api_key=key, http_client=link, max_retries=0
    )


def vectors(answer):
    assert [each.index for each in answer.data] == list(range(len(answer.data)))
    return np.array([each.embedding for each in answer.data])


@pytest.mark.timeout(600)
def test_it_matches_onnxruntime(tmp_path):
    try:
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        session = onnxruntime.InferenceSession(hf_hub_download(AS_ONNX, "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=256)
    tokenizer = tokenizer.compile()

    def expected(text):
        ids = np.array([tokenizer.encode(text).ids])
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, given)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    with serving(EXAMPLE, tmp_path / "errors", "--timeout", "300", patience=300) as link:
        answer = client_of(link).embeddings.create(model=MODEL, input=TEXTS)
    np.testing.assert_allclose(vectors(answer), list(map(expected, TEXTS)), rtol=0, atol=1e-4)
    assert answer.usage.prompt_tokens == sum(len(tokenizer.encode(each).ids) for each in TEXTS)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A small model with random weights, from a folder, on two devices and with a log."""
    folder = tmp_path_factory.mktemp("model")
    made = runpy.run_path(str(EXAMPLE.parents[1] / "benchmarks" / "embeddings" / "weights.py"))
    made["write_model"](folder, width=48, heads=3, layers=2, words=300, longest=24)
    options = "--model", str(folder), "--log", str(folder / "jobs.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUQ_DEVICES", "0,0")
        with serving(EXAMPLE, folder / "errors", *options, patience=100) as link:
            yield link, lambda text: made["embed_with_numpy"](folder, text)
    events = list(map(json.loads, (folder / "jobs.jsonl").read_text().splitlines()))
    assert {each["device"] for each in events} == {0, 1}
    assert "key 3" not in json.dumps(events)


def test_concurrent_tenants_each_get_their_own_answer(small):
    link, expected = small

    def ask(number):
        texts = [" ".join(f"w{number + k}" for k in range(n)) for n in (number + 1, 2)]
        client, form = client_of(link, f"key {number % 4}"), ["float", openai.omit][number % 2]
        answer = client.embeddings.create(model="any", input=texts, encoding_format=form)
        np.testing.assert_allclose(vectors(answer), list(map(expected, texts)), rtol=0, atol=1e-4)

    ask(0)
    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(ask, range(30)))) == 30
    assert 'gpuq_jobs_total{device="1"' in link.get("/metrics").text


@pytest.mark.parametrize(
    "wrong",
    [{"input": ""}, {"input": []}, {"input": [1, 2]}, {"input": ["w1"] * 2049}, {"dimensions": 7}],
)
def test_a_bad_request_is_refused_as_the_client_expects(small, wrong):
    with pytest.raises(openai.BadRequestError, match=next(iter(wrong))):
        client_of(small[0]).embeddings.create(**{"model": "any", "input": "w1", **wrong})


@pytest.mark.parametrize("body", [b"{", b"[]", rb'{"input": "\ud800"}'])
def test_so_is_a_body_that_no_client_would_send(small, body):
    headers = {"Content-Type": "application/json"}
    answer = small[0].post("/v1/embeddings", content=body, headers=headers)
    assert answer.status_code == 400 and answer.json()["error"]["message"]


def test_a_model_that_pools_in_another_way_is_refused(tmp_path):
    made = runpy.run_path(str(EXAMPLE.parents[1] / "benchmarks" / "embeddings" / "weights.py"))
    made["write_model"](tmp_path, width=48, heads=3, layers=1, words=30, longest=24)
    (tmp_path / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    with pytest.raises(SystemExit, match="mean pooling"):
        runpy.run_path(str(EXAMPLE))["Model"](str(tmp_path), "float32")
