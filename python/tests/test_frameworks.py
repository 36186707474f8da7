"""The arrays of PyTorch, CuPy and JAX, with work pending on their streams. It takes `SYNCUT_TEST_DEVICE=cuda`."""

import contextlib
import os

import numpy
import pytest

import syncut

pytestmark = pytest.mark.skipif(os.environ.get("SYNCUT_TEST_DEVICE") != "cuda", reason="needs a GPU")
SHAPE = (512, 512)
# A kernel of this many cycles holds up its stream for some tens of milliseconds.
DELAY = 60_000_000


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.from_dlpack = self.torch.from_dlpack

    def stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def delay(self):
        self.torch.cuda._sleep(DELAY)

    def late(self, value):
        array = self.torch.zeros(SHAPE, device="cuda")
        self.delay()
        return array.add_(value)

    def is_busy(self):
        return not self.torch.cuda.current_stream().query()


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.from_dlpack = self.cupy.from_dlpack
        source = f'extern "C" __global__ void spin() {{ for (auto t = clock64(); clock64() - t < {DELAY};); }}'
        self.spin = self.cupy.RawKernel(source, "spin")

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def delay(self):
        self.spin((1,), (1,), ())

    def late(self, value):
        array = self.cupy.zeros(SHAPE, "f4")
        self.delay()
        array += value
        return array

    def is_busy(self):
        return not self.cupy.cuda.get_current_stream().done


@pytest.fixture(params=[Torch, CuPy])
def library(request):
    return request.param()


@pytest.fixture(params=["default", "side"])
def on_stream(request, library):
    with library.stream() if request.param == "side" else contextlib.nullcontext():
        yield


def test_pending_work_is_ordered_both_ways_with_no_copy_and_no_wait(program, library, on_stream):
    for value in range(1, 6):
        with syncut.counting(program) as counts:
            result = library.from_dlpack(program.scale(2, library.late(value))) + 1
        # The first round compiles.
        assert library.is_busy() or value == 1
        assert counts == syncut.Counts(launches=1)
        assert float(result.min()) == float(result.max()) == 2 * value + 1


def test_memory_is_not_used_again_while_the_other_side_needs_it(program, library, on_stream):
    ones = program.scale(1, numpy.ones(SHAPE, "f4"))
    for value in range(1, 6):
        lent = library.from_dlpack(program.scale(value, ones))
        library.delay()
        copy = lent + 0
        del lent
        program.scale(-1, ones)
        assert float(copy.min()) == value
    for value in range(1, 6):
        given = library.late(value)
        program.shift(20_000, [1] * 5000)
        result = program.scale(1, given)
        del given
        _ = copy * 0
        assert numpy.asarray(result).min() == value


def test_strides_other_types_and_donations(program, library):
    given = library.from_dlpack(program.scale(1, numpy.arange(6, dtype="f4").reshape(2, 3)))
    with syncut.counting(program) as counts:
        transposed = program.scale(1, given.T)
    assert transposed.tolist() == [[0, 3], [1, 4], [2, 5]] and counts.bytes_to_device == 0
    numbers = library.from_dlpack(program.same(given[1]))
    assert program.wipe(numbers).tolist() == [-1, 4, 5] and numbers.tolist() == [3, 4, 5]
    program.wipe(syncut.donate(numbers))
    syncut.sync(program)
    assert numbers.tolist() == [-1, 4, 5]


def test_jax_arrays(program):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    @jax.jit
    def late(value):
        busy = jnp.ones((4096, 4096)) * value
        for _ in range(20):
            busy = jnp.tanh(busy @ busy)
        return jnp.full(SHAPE, value * busy[0, 0])

    for value in range(1, 6):
        with syncut.counting(program) as counts:
            result = jnp.from_dlpack(program.scale(2, late(float(value)))) + 1
        assert counts == syncut.Counts(launches=1) and result.device.platform == "gpu"
        assert float(result.min()) == float(result.max()) == 2 * value + 1
