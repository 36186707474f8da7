"""Each operation inside a loop, beside XLA: at edge values, with empty and odd shapes, and with 64-bit types."""

import functools

import numpy
import pytest
from jax_support import assert_agrees, in_loop, jax

jnp, lax = jax.numpy, jax.lax
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}
# Scalars, scalars from a tiny array, a kernel, a batch of short vectors, and nothing.
SHAPES = [(), (3,), (5, 7), (259, 2), (0, 3)]


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def edges(dtype):
    if dtype == "bool":
        return numpy.array([False, True])
    if dtype in FLOATS:
        values = [0, 0.25, 0.5, 1, 1.5, 2.5, 3, 127.5, 128, 255, 256, 2**31, 2**32, 2**63, 2**64, numpy.inf]
        with numpy.errstate(over="ignore"):
            return numpy.array([*values, *(-float(value) for value in values), numpy.nan], dtype)
    info = numpy.iinfo(dtype)
    values = {
        0,
        1,
        2,
        3,
        7,
        info.bits - 1,
        info.bits,
        info.bits + 1,
        info.max - 1,
        info.max,
        info.min,
        info.min + 1,
        -1,
        -2,
        -7,
    }
    return numpy.array(sorted(value for value in values if value >= info.min), dtype)


def data(shape, dtype="int32", seed=0):
    return numpy.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def check(operation, *args, **tolerances):
    assert_agrees(in_loop(operation), 1, *args, **tolerances)


def each(functions, *args):
    return {function.__name__: function(*args) for function in functions}


COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    unary = [lax.neg, lax.bitwise_not, lax.population_count, lax.clz, lax.sign, lax.square, jnp.abs]
    binary = [
        lax.add,
        lax.sub,
        lax.mul,
        lax.div,
        lax.rem,
        lax.bitwise_and,
        lax.bitwise_or,
        lax.bitwise_xor,
        *COMPARISONS,
    ]
    binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, jnp.floor_divide, jnp.mod]
    x, y = numpy.meshgrid(edges(dtype), edges(dtype))
    check(lambda x, y: (each(unary, x), each(binary, x, y), lax.clamp(x, y, x[::-1, ::-1]), x**3), x, y)
    # What is known of a constant lets fusion fold, and narrow the ranges.
    pairs = lambda x: [pair for known in edges(dtype) for pair in [(x, known), (known, x)]]  # noqa: E731
    check(lambda x: [jnp.stack([function(*pair) for pair in pairs(x)]) for function in binary], edges(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype):
    exact = [
        lax.neg,
        lax.abs,
        lax.sign,
        lax.floor,
        lax.ceil,
        lax.round,
        jnp.rint,
        lax.is_finite,
        jnp.isnan,
        jnp.isinf,
        jnp.signbit,
    ]
    x, y = numpy.meshgrid(edges(dtype), edges(dtype))
    check(
        lambda x, y: (
            each(exact, x),
            each([lax.add, lax.sub, lax.mul, lax.rem, jnp.copysign, *COMPARISONS], x, y),
            lax.clamp(x, y, x + 1),
        ),
        x,
        y,
    )
    check(lambda x, y: each([lax.div, lax.atan2], x, y), x, y, tolerance=TOLERANCES[dtype])
    check(lambda x: [x / known for known in edges(dtype)], edges(dtype), tolerance=TOLERANCES[dtype])
    check(lambda x: lax.reduce_precision(x, 4, 3), edges(dtype))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_functions_of_floats(dtype):
    functions = [
        lax.sqrt,
        lax.rsqrt,
        lax.cbrt,
        lax.exp,
        lax.expm1,
        lax.log,
        lax.log1p,
        lax.logistic,
        lax.tanh,
        lax.sin,
        lax.cos,
        lax.tan,
    ]
    functions += [
        lax.asin,
        lax.acos,
        lax.atan,
        lax.sinh,
        lax.cosh,
        lax.asinh,
        lax.acosh,
        lax.atanh,
        lax.erf,
        lax.erfc,
        lax.erf_inv,
    ]
    x = numpy.array([0, 1e-6, 0.25, 0.9, 1, 1.75, 3, 8.5, numpy.inf, numpy.nan], dtype)
    x = numpy.concatenate([x, -x])
    check(lambda x: (each(functions, x), lax.pow(x[:, None], x[None, :])), x, tolerance=50 * TOLERANCES[dtype])
    check(
        lambda x: each([lax.lgamma, lax.digamma], x),
        numpy.array([0.1, 0.5, 3, 40, -0.25, -2.5], dtype),
        tolerance=50 * TOLERANCES[dtype],
    )
    check(lambda x: lax.nextafter(x, 2 * x), x[x != 0])


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_conversions(dtype):
    check(lambda x: [x.astype(other) for other in ["bool", *INTEGERS, *FLOATS]], edges(dtype))


def test_truth_values_and_bits():
    x, y = numpy.meshgrid(edges("bool"), edges("bool"))
    check(lambda x, y: (~x, each([lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, *COMPARISONS], x, y)), x, y)
    check(
        lambda x: [lax.bitcast_convert_type(x, other) for other in ["uint8", "uint32", "int64"]],
        data((5, 2), "float32"),
    )


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_shapes(shape):
    def moved(x):
        pads = [[(2, 1, 0)] * x.ndim, [(0, 1, 2)] * x.ndim, [(1, -1, 1)] * x.ndim]
        whole = (
            x.T,
            x.ravel()[::2],
            x[::-1],
            x[1:],
            jnp.roll(x, 2, -1),
            jnp.stack([x, 2 * x], 1),
            jnp.concatenate([x, x[:0], -x], 0),
        )
        return (
            whole,
            x.reshape(shape[::-1]),
            jnp.broadcast_to(x[..., None], (2, *shape, 3)),
            [lax.pad(x, jnp.int32(7), own) for own in pads],
        )

    check(moved, data(shape))
    check(lambda x: x * numpy.arange(x.size).reshape(shape) + lax.broadcasted_iota("int32", shape, 0), data(shape))


@pytest.mark.parametrize("shape", [(3,), (5, 7), (259, 2), (3, 300), (40, 33)])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_dynamic_slices_are_clamped(shape, dtype):
    def sliced(x, update, starts):
        own = [[start] * x.ndim for start in starts]
        options = {"allow_negative_indices": False}
        return [
            (lax.dynamic_slice(x, at, update.shape, **options), lax.dynamic_update_slice(x, update, at, **options))
            for at in own
        ]

    starts = edges(dtype)
    check(sliced, data(shape), data([2] + [1] * (len(shape) - 1), seed=1), starts[[0, 1, len(starts) // 2, -1]])


@pytest.mark.parametrize("shape", [(3,), (5, 7), (259, 2), (3, 300), (40, 33)])
@pytest.mark.parametrize("mode", ["clip", "drop"])
def test_gathers_and_scatters(shape, mode):
    def indexed(x, at, values):
        many, one, apart = x.at[at], x.at[at[0]], x.at[jnp.array([1, 0])]
        combined = [update(values, mode=mode) for update in (many.add, many.multiply, many.min, many.max)]
        in_rows = jax.vmap(lambda row, at: (row.at[at].get(mode=mode), row.at[at].add(5, mode=mode)))
        single = (
            one.set(values[0], mode=mode),
            one.add(values[0], mode=mode),
            apart.set(values[:2], unique_indices=True),
        )
        return (
            many.get(mode=mode),
            combined,
            single,
            x.at[at[:0]].add(values[:0]),
            in_rows(x, x[:, 0]) if x.ndim > 1 else (),
        )

    at = numpy.array([2, 0, 2, -1, 1000, -1000, 1, 2**31 - 1, -(2**31)], "int32")
    check(indexed, data(shape), at, data((len(at), *shape[1:]), seed=1))


def test_a_scatter_drops_a_window_that_does_not_fit_whole():
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    for size in (10, 1000):
        at = numpy.array([[-1], [3], [size - 2], [size - 3]], "int32")
        check(
            lambda x, at, v: [lax.scatter_add(x, at[:n], v[:n], numbers, mode="drop") for n in (1, 4)],
            data(size),
            at,
            data((4, 3)),
        )


@pytest.mark.parametrize("shape", [*SHAPES[1:], (40, 20), (3, 600), (9, 2, 33)])
def test_reductions_and_scans(shape):
    def reduced(x):
        simple = [jnp.sum, jnp.prod, jnp.any, jnp.all, functools.partial(jnp.max, initial=-3), jnp.cumsum]
        results = [[function(x, axis) for function in simple] for axis in [None, *range(x.ndim)]]
        others = [
            (x.argmax(axis), x.argmin(axis), lax.cummax(x, axis, reverse=True)) for axis in range(x.ndim) if x.size
        ]
        return results, others, lax.reduce(x, jnp.int32(0), lax.bitwise_xor, (0,))

    check(reduced, data(shape))


def test_reductions_keep_nan():
    x = numpy.tile(edges("float32"), (40, 1))
    check(lambda x: [(x.max(axis), x.min(axis), x.argmax(axis), x.argmin(axis)) for axis in (None, 0, 1)], x)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 3, 2), (7, 0, 3), (0, 4, 2), (33, 20, 40), (300, 2, 3), (5, 70, 9)])
def test_products(sizes, dtype):
    m, k, n = sizes
    products = lambda a, b: (a[0] @ b[0], a @ b, jnp.einsum("bik,bkj->ji", a, b), a[0] @ b[0, :, 0])  # noqa: E731
    check(products, data((2, m, k), dtype), data((2, k, n), dtype, seed=1))


@pytest.mark.parametrize("shape", [(1,), (3,), (5, 7), (259, 2), (0, 3)])
def test_sorts(shape):
    def ordered(x):
        return [(jnp.sort(x, axis), jnp.argsort(x, axis, descending=True)) for axis in range(x.ndim)], lax.top_k(
            x, min(2, shape[-1])
        )

    check(ordered, data(shape))
    check(lambda x, y: lax.sort((x, y, x + y), num_keys=2), data(shape) // 4, data(shape, "float32", seed=1))


def test_a_sort_of_floats_puts_nan_last():
    check(lambda x: (jnp.sort(x), jnp.argsort(x)), edges("float32"))


@pytest.mark.parametrize("padding", ["VALID", "SAME", ((2, 0), (1, 3))])
def test_windows_and_convolutions(padding):
    def windows(x):
        pooled = lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 1), padding, window_dilation=(1, 2))
        return pooled, lax.reduce_window(x, 0.0, lax.add, (3, 3), (1, 2), padding)

    def convolved(x, kernel):
        convolve = functools.partial(lax.conv_general_dilated, padding=padding, precision="highest")
        grouped = convolve(x, kernel[:, :2], (1, 1), rhs_dilation=(2, 1), feature_group_count=2)
        return grouped, jax.grad(lambda x, kernel: jnp.sum(convolve(x, kernel, (2, 1)) ** 2), (0, 1))(x, kernel)

    check(windows, data((9, 11), "float32"))
    check(convolved, data((2, 4, 7, 6), "float64"), data((6, 4, 3, 2), "float64", seed=1), tolerance=1e-9, scale=1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (4, 4), (3, 5, 5), (13, 13), (260, 2, 2)])
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_linear_algebra(shape, dtype):
    def solved(a, b):
        positive = a @ jnp.swapaxes(a, -1, -2) + 50 * jnp.eye(shape[-1], dtype=dtype)
        cases = [
            (True, True, False, False),
            (True, False, True, False),
            (False, True, True, True),
            (False, False, False, False),
        ]
        options = [
            dict(zip(["left_side", "lower", "transpose_a", "unit_diagonal"], case, strict=True)) for case in cases
        ]
        triangular = [
            lax.linalg.triangular_solve(positive / 500 + jnp.eye(shape[-1], dtype=dtype), b, **own) for own in options
        ]
        return (
            jnp.linalg.cholesky(positive),
            jnp.isnan(jnp.linalg.cholesky(-positive)),
            triangular,
            jnp.linalg.solve(positive[..., ::-1, :], b),
        )

    with jax.default_matmul_precision("highest"):
        check(
            solved,
            data(shape, dtype),
            data(shape, dtype, seed=1),
            tolerance=TOLERANCES[dtype],
            scale=20 * TOLERANCES[dtype],
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_random_numbers(shape):
    def drawn(key):
        keys = jax.random.split(jax.random.fold_in(key, 3), 3)
        return (
            jax.random.bits(keys[0], shape),
            jax.random.randint(keys[1], shape, -5, 1000),
            jax.random.normal(keys[2], shape, "float32"),
        )

    check(drawn, jax.random.key(7), tolerance=1e-4)


@pytest.mark.parametrize("index", [-5, 0, 1, 2, 9])
def test_branches(index):
    arms = [lambda x, y: (x, y + 1), lambda x, y: (x.at[3].set(y[0]), y), lambda x, y: (jnp.zeros_like(x), y * x[1])]
    check(lambda at, x, y: (lax.switch(at, arms, x, y), x), index, data(1000), data(3))
