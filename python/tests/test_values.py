"""What goes into a call, and what comes out."""

import dataclasses
import gc
import pickle
import weakref

import numpy
import pytest
from numpy.testing import assert_array_equal

import syncut

GRID = numpy.arange(12, dtype="f4").reshape(3, 4)


@pytest.mark.parametrize(
    "given",
    [
        GRID,
        GRID.T,
        GRID[::-1, ::2],
        GRID[:0],
        numpy.broadcast_to(GRID[0], (5, 4)),
        GRID.astype(">f4"),
        GRID.astype("f8"),
        GRID.astype("i2"),
        GRID.tolist(),
        list(GRID),
        [[1, 2**24]],
        numpy.frombuffer(b"x" + GRID.tobytes(), "f4", offset=1).reshape(3, 4),
    ],
)
def test_any_layout_and_any_type_that_loses_nothing_is_taken(program, given):
    result = program.scale(2, given)
    assert (result.shape, result.dtype, result.ndim) == (numpy.shape(given), "f4", 2)
    assert_array_equal(result, 2 * numpy.asarray(given, "f4"))


def test_numbers_come_back_as_they_went_in(program):
    assert program.scalars(-128, 2**64 - 1, 0.5, 0.1, True) == (-128, 2**64 - 1, 0.5, 0.1, False)
    assert program.scalars(numpy.int64(3), 4.0, numpy.inf, numpy.array(7), numpy.True_) == (3, 4, numpy.inf, 7, False)
    assert program.scale(0.1, [[1]]).tolist() == [[float(numpy.float32(0.1))]]
    assert program.pick([2**62 + 1, 2.0], [0, 1]).tolist() == [2**62 + 1, 2]
    assert program.scale(1, []).shape == (0, 0)
    assert program.negate(numpy.array([0, 1, 2], "u1").view(bool)).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("entry", "arguments", "message"),
    [
        ("scalars", (128, 0, 0, 0, False), "`a` has type i8, but 128 would become -128"),
        ("scalars", (0, -1, 0, 0, False), "`b` has type u64, but -1 would become"),
        ("scalars", (0, 2**64, 0, 0, False), "`b` has type u64, but a number that it was given does not fit"),
        ("scalars", (1.5, 0, 0, 0, False), "`a` has type i8, but 1.5 would become 1"),
        ("scalars", (0, 0, 1e6, 0, False), "`c` has type f16, but 1000000.0 would become inf"),
        ("scalars", (0, 0, 0, 2**53 + 1, False), "`d` has type f64, but 9007199254740993 would"),
        ("scalars", (0, 0, 0, 0, 2), "`e` has type bool, but 2 would become True"),
        ("scalars", (None, 0, 0, 0, False), "`a` has type i8, but it was given `NoneType`"),
        ("scale", (1, GRID / numpy.float64(3)), r"`xss` has type \[\]\[\]f32, but 0.33+ would become .*astype"),
        ("scale", (1, [numpy.array([0.1])]), "`xss` .* would become"),
        ("scale", (1, GRID[0]), r"`xss` .* an array of shape \(4,\)"),
        ("scale", (1, [[1, 2], [3]]), "`xss`"),
        ("scale", (1, GRID * 1j), "`xss` .* complex"),
        ("scale", (1, numpy.ma.masked_equal(GRID, 3)), "`xss` .* masked"),
        ("scale", ("1", GRID), "`factor` has type f32, but it was given `str`"),
        ("scale", (1,), "missing a required argument: 'xss'"),
        ("step", (1, {"cells": [1], "centre": {"x": 1, "y": "2"}, "ticks": 0}), "`s.centre.y` has type f32"),
        ("step", (1, {"cells": [1]}), "its fields are cells, centre, ticks, and it was given cells"),
        ("worth", (syncut.Variant("level", (1,)),), "no variant `level`"),
        ("raised", ([True],), "`fs` .* it was given `list`"),
    ],
)
def test_a_loss_or_a_misfit_names_the_parameter(program, entry, arguments, message):
    with pytest.raises(syncut.ArgumentError, match=message):
        program[entry](*arguments)


def test_a_consumed_argument_only_changes_if_it_is_donated(program):
    given = numpy.arange(3, dtype="i4")
    own = program.same(given)
    assert program.wipe(given).tolist() == program.wipe(own).tolist() == [-1, 1, 2]
    assert given.tolist() == own.tolist() == [0, 1, 2]
    with pytest.raises(syncut.ArgumentError):
        program.scale(syncut.donate(own), None)
    with syncut.counting(program) as copying:
        program.wipe(own)
    with syncut.counting(program) as in_place:
        assert program.wipe(syncut.donate(own)).tolist() == [-1, 1, 2]
    assert in_place.launches == copying.launches - 1
    with pytest.raises(syncut.Error, match="`xs` .* donated"):
        program.same(own)
    assert repr(own) == "Array(<donated>)"


def test_on_the_cpu_no_bytes_are_copied_either_way(on_cpu):
    given = numpy.arange(3, dtype="i4")
    with syncut.counting(on_cpu) as counts:
        shared = numpy.from_dlpack(on_cpu.wipe(syncut.donate(given)))
    assert numpy.shares_memory(shared, given) and given[0] == -1
    assert counts.bytes_to_device == counts.bytes_to_host == 0
    given.flags.writeable = False
    assert not numpy.shares_memory(numpy.from_dlpack(on_cpu.wipe(syncut.donate(given))), given)


def test_the_callers_memory_is_kept_for_as_long_as_it_is_needed(on_cpu):
    given = numpy.arange(3, dtype="i4")
    alive, result = weakref.ref(given), on_cpu.wipe(syncut.donate(given))
    del given
    assert alive() is not None and result.tolist() == [-1, 1, 2]
    result.__dlpack__(max_version=(1, 0))
    del result
    gc.collect()
    assert alive() is None


def test_nothing_outside_can_change_a_result_or_a_constant(program):
    given = numpy.arange(3, dtype="i4")
    result = program.same(given)
    given[0] = 9
    numpy.from_dlpack(program.table(), device="cpu")[:] = 0
    numpy.from_dlpack(result, device="cpu", copy=True)[:] = 0
    assert (result.tolist(), program.table().tolist()) == ([0, 1, 2], [0, 1, 4, 9])


def test_an_array_is_indexed_and_shown(program):
    result = program.scale(1, GRID)
    assert (len(result), result.size, result[-1, 2], result[1].tolist()) == (3, 12, 10, [4, 5, 6, 7])
    assert_array_equal(result[:, 0], [0, 4, 8])
    assert [row.tolist() for row in result] == GRID.tolist()
    assert repr(result[0]) == f"Array([0., 1., 2., 3.], shape=(4,), dtype=float32, device={syncut.device(program)!r})"
    assert "[" not in repr(program.scale(1, numpy.zeros((300, 300), "f4")))


def test_records_have_fields_and_are_pickled(program, on_cpu):
    first = program.init([1, 2])
    state = pickle.loads(pickle.dumps(program.step(0.5, first)))
    assert (state.cells.tolist(), state.centre.y, state["ticks"], first.cells[0]) == ([1.5, 2], 2, 1, 1)
    assert repr(state.centre) == "point(x=1.0, y=2.0)"
    assert on_cpu.step(1, state).cells[0] == on_cpu.step(1.5, first).cells[0] == 2.5
    point = dataclasses.make_dataclass("Point", ["x", "y"])(3, 4)
    assert program.step(0, dict(state) | {"centre": point}).centre.x == 3


def test_tuples_sums_and_hidden_values(program):
    array, number = program.swap(lambda_=(1, [2.5]), x_=2)
    assert (array.tolist(), number) == ([2.5], 3)
    series = program.series([10, 20])
    assert (series.name, series.payload[0].tolist(), series.payload[1].y) == ("series", [10, 20], 2)
    assert program.worth(pickle.loads(pickle.dumps(series))) == 31
    assert program.worth(syncut.Variant("series", ([1], {"x": 5, "y": 0}))) == 6
    assert program.worth(syncut.Variant("absent")) == -1
    assert program.raised(pickle.loads(pickle.dumps(program.flags(5)))) == 3


def test_a_pickle_of_format_1_opens_and_a_later_one_is_refused():
    stored = b"csyncut._values\nrestore\n(I1\nVrecord\nVpoint\n(dVx\nF1.5\nstR."
    assert pickle.loads(stored).x == 1.5
    with pytest.raises(syncut.Error, match="format 2"):
        pickle.loads(stored.replace(b"I1", b"I2"))
