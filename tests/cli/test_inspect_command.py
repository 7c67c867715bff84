import json

from gpuq import Kernel


def test_json_lists_the_arguments_in_order(cli):
    facts = json.loads(cli("inspect saxpy.comp --json").out)
    assert facts["local_size"] == [64, 1, 1]
    assert [(b["name"], b["dtype"], b["access"]) for b in facts["bindings"]] == [
        ("x", "float32", "read"),
        ("y", "float32", "read_write"),
    ]
    assert facts["push_constants"][1] == {"name": "n", "offset": 4, "size": 4, "dtype": "uint32"}


def test_spirv_needs_no_vulkan(spawn, folder):
    (folder / "saxpy.spv").write_bytes(Kernel.load("saxpy.comp").spirv)
    out, err = spawn("inspect saxpy.spv", GPUQ_LOADER="./absent.so").communicate()
    assert err == ""
    rows = [line.split() for line in out.splitlines()]
    assert ["y", "0", "1", "storage_buffer", "1", "float32", "read_write"] in rows


def test_options_shape_the_kernel(cli, folder):
    (folder / "lib").mkdir()
    (folder / "lib" / "body.glsl").write_text("struct Body { VECTOR at; float mass; };")
    (folder / "k.comp").write_text("""#version 450
        #include "body.glsl"
        layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const float LIMIT = ONE;
        layout(binding = 0) buffer B { Body bodies[]; };
        void main() { bodies[0].mass = LIMIT; }""")
    options = "-I lib -DVECTOR=vec3 -D ONE -c LIMIT=inf --local-size 32"
    facts = json.loads(cli(f"inspect k.comp {options} --json").out)
    assert facts["local_size"] == [32, 1, 1]
    assert facts["bindings"][0]["dtype"] == "{at: float32[3] @0, mass: float32 @12}"
    assert (facts["constants"][-1]["default"], facts["constants"][-1]["value"]) == (1, "inf")


def test_a_typo_gives_file_and_line(cli, folder):
    (folder / "k.comp").write_text("#version 450\nvoid main() {\n  oops;\n}")
    status, out, err = cli("inspect k.comp")
    assert (status, out) == (1, "")
    assert "k.comp:3" in err
