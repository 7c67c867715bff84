"""`debug=True`, for shaders and for Python kernels."""

import numpy as np
import pytest
from support import open_scheduler
from support.common import read, shader
from support.oracle import kernel

import gpuq

X = """layout(local_size_x = 4) in; layout(binding = 0) buffer X { float x[]; };
#define I gl_GlobalInvocationID.x
"""


@pytest.fixture(scope="module")
def _debugging():
    scheduler = open_scheduler(debug=True)
    yield scheduler
    scheduler.close()


@pytest.fixture
def debug(_debugging):
    with gpuq.use(_debugging._engine.devices[0].handle):
        yield


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("void main() { x[I + 1] = 1; }", "Index 4 is out of range for 'x', whose length is 4"),
        (
            "float at(int i) { return x[i]; } void main() { x[I] = at(int(I) - 1); return; }",
            "Index -1 is",
        ),
        (
            "void main() { if (I == 0) return; float v = x[I * 2]; if (I > 9) x[0] = v; }",
            "out of range for 'x'",
        ),
        (
            "shared float s[4]; void main() { s[I * I * 9999] = 1; barrier(); x[I] = s[I]; }",
            "for 's', whose length is 4",
        ),
        (
            "void main() { float a[2][3]; a[I % 2][I] = 1; x[I] = a[0][I % 3]; }",
            "Index 3 is out of range for 'a'",
        ),
    ],
)
def test_a_shaders_overrun_fails_its_job(debug, code, words):
    x = gpuq.zeros(4)
    job, behind = gpuq.dispatch(shader(X + code, "faulty"), x, threads=4), gpuq.download(x)
    with pytest.raises(
        gpuq.KernelError, match=r"(?s)^faulty: .*gl_GlobalInvocationID == \("
    ) as caught:
        job.result()
    assert words in str(caught.value)
    with pytest.raises(gpuq.DependencyError):
        behind.result()


def test_structs_uniforms_and_lists_of_buffers(debug):
    k = shader("""
        struct P { vec2 at; float mass[2]; };
        layout(set = 0, binding = 0) buffer B { uint n; P p[]; } b[2];
        layout(set = 1, binding = 3) uniform U { uint last; };
        void main() { b[1].p[last].mass[b[0].n] = 7; }""")
    first, second = gpuq.zeros(10 * 4, "u1"), gpuq.zeros(10 * 4, "u1")
    gpuq.dispatch(k, [first, second], {"last": 1}, threads=1).result()
    assert read(second).view("f4").tolist() == [0] * 8 + [7, 0]
    with pytest.raises(
        gpuq.KernelError, match="Index 2 is out of range for 'b', whose length is 2"
    ):
        gpuq.dispatch(k, [first, second], {"last": 2}, threads=1).result()


def test_debug_printf(debug, capsys):
    code = """void main() {
        if (I < 2) debugPrintfEXT("%u%% %d %5.2f %v2f %x", I, -int(I), x[I], vec2(1, I), 255u);
    }"""
    k = shader("#extension GL_EXT_debug_printf : enable\n" + X + code)
    gpuq.dispatch(k, np.array([0.5, 2], "f4"), threads=4).result()
    assert (
        capsys.readouterr().out
        == "0% 0  0.50 1.000000, 0.000000 ff\n1% -1  2.00 1.000000, 1.000000 ff\n"
    )


def test_it_checks_an_unchecked_kernel(script):
    program = """
        import gpuq
        from support.oracle import kernel
        gpuq.dispatch(kernel("x[i] = 1", checked=False), gpuq.zeros(4), threads=5).result()
    """
    assert "KernelError: k: Index 4" in script(program, status=1, GPUQ_DEBUG="1")[1]
    script(program)


@pytest.mark.parametrize("language", ["GLSL", "Python"])
def test_it_warns_of_the_first_nan(caplog, language):
    root = (
        kernel("x[i] = math.sqrt(x[i])")
        if language == "Python"
        else shader(X + "void main() { x[I] = sqrt(x[I]); }")
    )
    with open_scheduler(debug=True):
        good, bad = gpuq.zeros(4), gpuq.asarray(np.array([1, 1, -1, 1], "f4"))
        for name, x in ("good", good), ("culprit", bad), ("later", bad):
            gpuq.dispatch(root, x, threads=4, name=name)
        assert np.isnan(read(bad)[2])
    warnings = [each.getMessage() for each in caplog.records if "NaN" in each.getMessage()]
    assert len(warnings) == 1 and "(culprit) is the first job to write a NaN" in warnings[0]


def test_the_built_in_ops_give_no_false_alarm(debug):
    a = np.random.default_rng(0).random((37, 53), "f4")
    x = gpuq.asarray(a)
    np.testing.assert_allclose(read(gpuq.ops.matmul(x, gpuq.asarray(a.T))), a @ a.T, rtol=1e-5)
    np.testing.assert_allclose(read(gpuq.ops.sum(x)), a.sum(), rtol=1e-5)
    np.testing.assert_array_equal(read(gpuq.ops.astype(x, "f2")), a.astype("f2"))
