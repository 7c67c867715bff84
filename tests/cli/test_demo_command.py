import json
from pathlib import Path

import pytest

import gpuq
from gpuq.cli import demo
from gpuq.launch import shipped as built_in

SOURCES = Path(__file__).resolve().parents[2] / "shaders"


def test_runs_on_every_device(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_DEVICES", "0,0")
    status, out, _ = cli("demo --tasks 3 --requests 4")
    assert status == 0
    assert "device 0: " in out and "device 1: " in out
    assert "requests/s" in out and "loop lateness" in out
    assert out.endswith("OK: all 24 results match numpy\n")


def test_the_glsl_gives_the_same_results_as_the_shipped_spirv(cli, monkeypatch):
    monkeypatch.setattr(
        built_in, "load", lambda _, name: gpuq.Kernel.load(SOURCES / f"{name}.comp")
    )
    assert "OK: " in cli("demo --tasks 2 --requests 3").out


@pytest.mark.parametrize("source", sorted(SOURCES.glob("*.comp")), ids=lambda path: path.stem)
def test_the_glsl_has_the_same_interface_as_the_shipped_spirv(source):
    fresh, shipped = gpuq.Kernel.load(source), built_in.load("gpuq.cli", source.stem)
    for part in ("bindings", "push_constants", "constants", "local_size"):
        assert getattr(fresh, part) == getattr(shipped, part)


def test_a_wrong_result_fails(cli, monkeypatch):
    source = (SOURCES / "demo_blur.comp").read_text().replace("0.5 *", "0.501 *")
    faulty = demo.Kernels.shipped()._replace(blur=gpuq.Kernel(source))
    monkeypatch.setattr(demo.Kernels, "shipped", lambda: faulty)
    status, out, err = cli("demo --tasks 1 --requests 1")
    assert status == 1
    assert "OK" not in out and "differs from numpy" in err


def test_too_much_work_is_refused(cli):
    cli("demo --tasks 99999999999").refused("at most")


def test_it_writes_a_log_and_a_trace(cli):
    assert cli("demo --tasks 2 --requests 3 --log demo.jsonl --trace demo.html").status == 0
    events = [json.loads(line) for line in Path("demo.jsonl").read_text().splitlines()]
    requests = [event["request_id"] for event in events if event["name"] == "demo_sum"]
    assert len(set(requests)) == len(requests) >= 6
    assert "demo_blur" in Path("demo.html").read_text("utf-8")


def test_a_trace_needs_no_log(cli, folder):
    before = set(folder.iterdir())
    assert cli("demo --tasks 1 --requests 1 --trace demo.json").status == 0
    assert set(folder.iterdir()) - before == {folder / "demo.json"}
    assert json.loads(Path("demo.json").read_text())["traceEvents"]


@pytest.mark.parametrize("options", ["--trace a.png", "--log no/a", "--log a.json --trace a.json"])
def test_a_bad_file_is_refused_before_any_work(cli, options):
    cli(f"demo {options}").refused(options.split()[-1])
