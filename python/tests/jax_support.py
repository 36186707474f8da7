"""What the tests of `syncut.jax` share. `SYNCUT_DEVICE=sim` has the simulated device run their loops, as regions."""

import numpy
import pytest

jax = pytest.importorskip("jax")

import syncut.jax  # noqa: E402


def assert_same(ours, theirs, tolerance=0.0, scale=0.0):
    """Integers must be equal. A float may be off by a share of itself, and by a share of the largest beside it."""
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for own, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        own, other = numpy.asarray(own), numpy.asarray(other)
        if own.dtype.kind == "f" and tolerance:
            largest = numpy.max(numpy.abs(other), where=numpy.isfinite(other), initial=0)
            numpy.testing.assert_allclose(
                own, other, rtol=tolerance, atol=scale * largest + numpy.finfo(own.dtype).tiny, strict=True
            )
        else:
            numpy.testing.assert_array_equal(own, other, strict=True)


def assert_agrees(function, *args, tolerance=0.0, scale=0.0):
    lowered = syncut.jax.jit(function, strict=True).lower(*args)
    assert "@syncut_loop(" in lowered.as_text()
    assert_same(lowered.compile()(*args), jax.jit(function)(*args), tolerance, scale)


def in_loop(operation):
    """The operation as the body of a loop, which takes its number of iterations first."""

    def looped(count, *args):
        start = jax.tree.map(lambda own: jax.numpy.zeros(own.shape, own.dtype), jax.eval_shape(operation, *args))
        return jax.lax.while_loop(
            lambda state: state[0] < count, lambda state: (state[0] + 1, operation(*args)), (0, start)
        )

    return looped
