"""`syncut.jax.jit` as a stand-in for `jax.jit`, and `explain`."""

import concurrent.futures
import functools
import inspect
import os
import subprocess
import sys

import numpy
import pytest
from jax_support import assert_same, jax

import syncut
import syncut.jax

jnp, lax = jax.numpy, jax.lax
strictly = functools.partial(syncut.jax.jit, strict=True)
XS = numpy.linspace(0, 1, 12, dtype="f4").reshape(3, 4)


def decayed(x, rate=0.9, steps=20):
    """Has a loop."""
    return lax.scan(lambda x, _: (jnp.sin(x) * rate + 0.1, x.sum()), x, length=steps)[1].sum()


def loops(function, *args):
    """How many are calls, and how many are left to XLA."""
    text = jax.jit(function).lower(*args).compile().as_text()
    return text.count('custom_call_target="syncut_loop"'), text.count(" while(")


def test_it_takes_the_options_and_the_arguments_of_jit():
    def function(state, steps, *, scale):
        return {"total": decayed(state["x"], state["rates"][0], steps) * scale, "nothing": None}

    wrapped, state = strictly(function, static_argnames="steps"), {"x": XS, "rates": [0.5]}
    for steps in (10, 11):
        assert_same(wrapped(state, steps, scale=2), function(state, steps, scale=2), 1e-5)
    assert_same(wrapped.lower(state, 10, scale=2).compile()(state, scale=2), function(state, 10, scale=2), 1e-5)
    decorated = syncut.jax.jit(strict=True, donate_argnums=0)(lambda x: lax.fori_loop(0, 20, lambda _, x: x + 1, x))
    given = jnp.zeros(5)
    assert decorated(given).tolist() == [20] * 5 and given.is_deleted()
    assert (strictly(decayed).__name__, strictly(decayed).__doc__) == ("decayed", "Has a loop.")


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        jax.vmap,
        jax.grad,
        jax.jacfwd,
        jax.hessian,
        lambda f: jax.vmap(jax.grad(f)),
        lambda f: jax.grad(jax.checkpoint(f)),
    ],
)
def test_transformations_work_inside_and_around_it(transform):
    for function in (transform(strictly(decayed)), strictly(transform(decayed))):
        assert_same(function(XS), transform(decayed)(XS), 1e-4, 1e-5)
        taken, left = loops(function, XS)
        assert taken > 0 and left == 0


def test_what_was_not_wrapped_is_untouched():
    shared = jax.jit(decayed)
    assert loops(lambda x: shared(x) + strictly(shared)(2 * x) + shared(3 * x), XS) == (1, 2)
    assert loops(shared, XS) == (0, 1)


def test_a_wrapped_function_inside_a_loop_is_part_of_it():
    function = strictly(lambda x: lax.fori_loop(0, 30, lambda _, x: x + strictly(decayed)(x) / 100, x))
    assert loops(function, XS) == (1, 0)


def with_a_transform(x):
    def step(_, x):
        return jnp.fft.irfft(jnp.fft.rfft(x)) + decayed(x)

    return lax.fori_loop(0, 30, step, x)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def test_a_loop_that_cannot_be_translated_stays_and_one_inside_it_is_taken():
    outer, inner = syncut.jax.explain(with_a_transform, XS, platform="cuda")
    assert (outer.file, outer.line, outer.is_taken) == (__file__, line_of(with_a_transform, "fori_loop"), False)
    assert "not supported" in outer.reason
    assert str(inner) == f"{__file__}:{line_of(decayed, 'scan')}: syncut: it is one launch"
    assert_same(syncut.jax.jit(with_a_transform)(XS), jax.jit(with_a_transform)(XS), 1e-4)
    with pytest.raises(syncut.Error, match=f"test_jax_interface.py:{outer.line}: this loop cannot be taken"):
        strictly(with_a_transform)(XS)


def test_a_function_with_a_callback_is_explained_for_a_gpu_that_is_not_there():
    def checked(x):
        return jax.pure_callback(abs, jax.ShapeDtypeStruct(x.shape, x.dtype), decayed(x))

    assert [loop.is_taken for loop in syncut.jax.explain(checked, XS, platform="cuda")] == [True]


def test_a_loop_with_an_effect_stays():
    def printing(x):
        return lax.fori_loop(0, 30, lambda at, x: (jax.debug.callback(seen.append, at), x + 1)[1], x)

    seen = []
    jax.block_until_ready(syncut.jax.jit(printing)(XS))
    jax.effects_barrier()
    assert len(seen) == 30
    with pytest.raises(syncut.Error, match="custom_call"):
        strictly(printing)(XS)


def test_explain_covers_nested_loops_static_arguments_and_the_cpu():
    nested = syncut.jax.jit(lambda x, count: lax.fori_loop(0, count, lambda _, x: x + decayed(x), x), static_argnums=1)
    outer, inner = syncut.jax.explain(nested, XS, 30, platform="cuda")
    assert outer.is_taken and inner.is_taken and "around it" in inner.reason
    assert [loop.reason for loop in syncut.jax.explain(nested, XS, 30, platform="cpu")] == [
        "the CPU has no sync to save"
    ] * 2
    assert str(syncut.jax.explain(jnp.sin, XS)) == "There is no loop."
    assert "too short" in syncut.jax.explain(functools.partial(decayed, steps=1), XS, platform="cuda")[0].reason


def test_an_exported_function_needs_no_syncut():
    assert "syncut_loop(" not in jax.export.export(syncut.jax.jit(decayed), platforms=["cuda"])(
        XS
    ).mlir_module().replace("_loops(", "")


def test_threads_share_a_loop():
    function = strictly(decayed)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: float(function(XS * scale)), range(40)))
    numpy.testing.assert_allclose(results, [decayed(XS * scale) for scale in range(40)], rtol=1e-5)


def test_a_compiled_function_outlives_its_process(tmp_path):
    start = "import jax, pickle, sys, syncut.jax; from jax.experimental import serialize_executable as stored\n"
    function = "syncut.jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda i, total: total + i, 0), strict=True)"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run(code):
        command = [sys.executable, "-c", start + code, tmp_path / "stored"]
        return subprocess.run(command, env=os.environ | cache, capture_output=True, text=True, check=True).stdout

    hits = "jax.monitoring.register_event_listener(lambda event, **_: event.endswith('cache_hits') and print('hit'))\n"
    assert [run(f"{hits}print({function}(100))") for _ in range(2)] == ["4950\n", "hit\n4950\n"]
    run(f"open(sys.argv[1], 'wb').write(pickle.dumps(stored.serialize({function}.lower(5).compile())))")
    assert run("print(stored.deserialize_and_load(*pickle.load(open(sys.argv[1], 'rb')))(10))") == "45\n"
