"""The programs of bench/jax, with every loop taken, beside JAX."""

import pytest
from jax_support import assert_agrees, jax

import syncut.jax

pytest.importorskip("more_programs")
PROGRAMS = pytest.importorskip("programs").PROGRAMS
# XLA's own back ends differ about this much in these. Each feeds its rounding back into decisions.
CHAOTIC = {"optax_lbfgs": 0.03, "numpyro_nuts": 1e-3, "particle_filter": 1e-2, "scipy_minimize": 1e-3}


@pytest.mark.parametrize("name", sorted(set(PROGRAMS) - {"wide_network"}))
def test_a_program_agrees(name):
    if name == "kmeans" and jax.default_backend() == "gpu":
        pytest.skip("its floats are added atomically, so its number of iterations varies under XLA too")
    function, args = PROGRAMS[name]()
    with jax.default_matmul_precision("highest"):
        assert_agrees(function, *args, tolerance=CHAOTIC.get(name, 1e-4), scale=1e-5)


@pytest.mark.parametrize(
    "name", ["scipy_cg", "gru_grad", "kalman_scan", "kmeans", "metropolis", "optax_lbfgs", "numpyro_nuts"]
)
def test_a_gpu_takes_its_loops(name):
    function, args = PROGRAMS[name]()
    report = syncut.jax.explain(function, *args, platform="cuda")
    assert report and all(loop.is_taken and loop.file.endswith("programs.py") for loop in report), report


def test_large_products_stay_with_xla():
    function, args = PROGRAMS["wide_network"]()
    (loop,) = syncut.jax.explain(function, *args, platform="cuda")
    assert not loop.is_taken and "large products" in loop.reason
