import json

from gpuq.runtime.scheduler import COMPILED


def test_json_describes_the_devices_and_the_install(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_DEVICES", "0")
    facts = json.loads(cli("devices --json").out)
    devices = facts["devices"]
    assert facts["compiled"] is COMPILED
    assert facts["glsl_compiler"].startswith(("libshaderc", "glsl"))
    assert [device["index"] for device in devices] == list(range(len(devices)))
    assert [device["index"] for device in devices if device["selected"]] == [0]
    assert devices[0]["limits"]["max_push_bytes"] >= 128


def test_the_table_marks_each_selection(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_DEVICES", "0,0")
    status, out, err = cli("devices")
    assert (status, err) == (0, "")
    assert out.splitlines()[1].split()[:2] == ["**", "0"]
    assert f"compiled path: {'yes' if COMPILED else 'no'}" in out


def test_a_bad_selection_lists_the_devices(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_DEVICES", "no such card")
    status, _, err = cli("devices")
    assert status == 1
    assert "'no such card'" in err and " 0: " in err


def test_a_missing_loader_says_what_to_install(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_LOADER", "./absent.so")
    cli("devices").refused("absent.so", "libvulkan1")


def test_a_missing_driver_is_named(cli, monkeypatch):
    monkeypatch.setenv("GPUQ_DRIVER", "absent.json")
    cli("devices").refused("absent.json")
