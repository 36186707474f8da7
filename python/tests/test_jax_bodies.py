"""Seeded random loops beside XLA. They compute with integers that wrap around, so any difference is a fault.

`SYNCUT_TEST_SEEDS=100:600` runs other seeds.
"""

import os
import random

import numpy
import pytest
from jax_support import assert_agrees, assert_same, jax

import syncut.jax

jnp, lax = jax.numpy, jax.lax
# On both sides of each size at which fusion keeps an array otherwise, or updates it in place.
SHAPES = [
    (),
    (1,),
    (2,),
    (4,),
    (5,),
    (7, 2),
    (16,),
    (33,),
    (6, 9),
    (256, 2),
    (255, 2),
    (3, 260),
    (700,),
    (20, 40),
    (2, 3, 257),
    (0,),
    (300, 9, 2),
]


class Body:
    """Makes the same code whenever it is traced."""

    def __init__(self, seed, values, depth=0):
        self.dice, self.values, self.depth = random.Random(seed), list(values), depth

    def any(self):
        return self.dice.choice(self.values[-4:] if self.dice.random() < 0.6 else self.values)

    def array(self):
        x = self.any()
        return x if x.ndim and x.size else self.like(self.dice.choice(SHAPES[2:-2]))

    def like(self, shape):
        same = [value for value in self.values if value.shape == shape]
        if same and self.dice.random() < 0.8:
            return self.dice.choice(same[-3:])
        return jnp.resize(self.any(), shape)

    def index(self, size):
        return self.dice.randrange(size) if self.dice.random() < 0.3 else self.like(()) % (size + 2) - 1

    def axis(self, x):
        return self.dice.randrange(x.ndim)

    def elementwise(self):
        x = self.any()
        y, known = self.like(x.shape), self.dice.choice([-3, 0, 1, 2, 7, 256])
        choices = [
            x + y,
            x * y + 1,
            x ^ (y >> 3),
            jnp.minimum(x, y),
            x // 3 - y % 5,
            x * known + y,
            jnp.clip(x, known, 300),
        ]
        return self.dice.choice([*choices, jnp.where(x > y, x, y + known), jnp.where(self.like(()) % 2 == 0, x, y)])

    def moved(self):
        x = self.array()
        axis, positions = self.axis(x), jnp.arange(x.size, dtype=x.dtype).reshape(x.shape)
        choices = [
            x.T,
            x.ravel(),
            jnp.flip(x, axis),
            jnp.roll(x, self.dice.choice([-1, 1, 3]), axis),
            x[1:],
            x[::2],
            jnp.pad(x, 1)[2:],
        ]
        return self.dice.choice(
            [*choices, x + positions // 3 % 7, jnp.concatenate([x[-1:], self.like(x.shape)[:-1]]), x - x[:1]]
        )

    def reduced(self):
        x = self.array()
        axis = self.axis(x)
        choices = [
            x.sum(dtype=x.dtype),
            x.max(axis),
            x - x.sum(axis, x.dtype, keepdims=True),
            x.argmin(axis).astype(x.dtype),
            jnp.cumsum(x, axis),
        ]
        return self.dice.choice([*choices, x @ self.like(x.shape[-1:]), self.like((3, len(x))) @ x.reshape(len(x), -1)])

    def read(self):
        x = self.array()
        axis = self.axis(x)
        return self.dice.choice(
            [
                jnp.take(x, self.index(x.shape[axis]), axis, mode="clip"),
                x[self.like((5,)) % len(x)],
                x.ravel()[x % x.size],
            ]
        )

    def updated(self):
        x = self.array()
        at, row, column = self.index(len(x)), self.like(x.shape[1:]), self.index(x.shape[-1])
        some = self.like((9,)) % (len(x) + 1)
        choices = [
            x.at[at].set(row),
            x.at[at].add(row),
            x.at[..., column].set(x[..., 0]),
            x.at[some].add(row),
            x.at[1:].set(x[:-1]),
        ]
        chosen = self.dice.choice([*choices, x.at[::-1].max(x), lax.dynamic_update_index_in_dim(x, x[-1] + 1, at, 0)])
        return jnp.where(self.like(x.shape) % 3 == 0, chosen, x) if self.dice.random() < 0.3 else chosen

    def nested(self, outer):
        seed = self.dice.random()
        return lambda state, *more: Body(seed, [*outer, *more, *state], self.depth + 1).results(state)

    def control(self):
        state, outer = tuple(self.any() for _ in range(self.dice.randint(1, 3))), [self.any(), self.any()]
        step, other, dtype = self.nested(outer), self.nested(outer), outer[0].dtype

        def counted(count, state, start=0):
            more = lambda own: (own[0] + 1, step(own[1], own[0]))  # noqa: E731
            return lax.while_loop(lambda own: own[0] < count, more, (jnp.asarray(start, dtype), state))[1]

        kind = self.dice.randrange(6)
        if kind == 0:
            results = lax.switch(self.index(3), [step, other, lambda state: state], state)
        elif kind == 1:
            results = lax.fori_loop(
                0, self.dice.choice([1, 3, 10]), lambda at, state: step(state, jnp.asarray(at, dtype)), state
            )
        elif kind == 2:
            results = counted(self.like(()) % 4, state)
        elif kind == 3:
            results = counted(3, state, self.like(()) % 2 == 0)
        elif kind == 4:
            last, all = lax.scan(
                lambda state, x: (step(state, x), state[0].ravel()[:2]), state, self.like((self.dice.choice([2, 11]),))
            )
            results = (*last, all)
        else:
            results = [own[1] for own in jax.vmap(counted, (0, None))(self.like((2,)) % 3, state)]
        self.values.extend(results[:-1])
        return results[-1]

    def results(self, state):
        kinds = [self.elementwise] * 3 + [self.moved, self.reduced, self.read, self.updated, self.updated]
        for _ in range(self.dice.randint(2, 12 - 4 * self.depth)):
            self.values.append(self.dice.choice(kinds + [self.control] * (2 - self.depth))())
        return tuple(
            self.like(old.shape) + (self.any().sum(dtype=old.dtype) if self.dice.random() < 0.5 else 0) for old in state
        )


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SYNCUT_TEST_SEEDS", "0:60").split(":"))))
def test_random_loops(seed):
    dice, dtype = random.Random(seed), "int64" if seed % 3 == 0 else "int32"
    shapes = [dice.choice(SHAPES[:-2]), *dice.choices(SHAPES, k=4)]
    args = [numpy.random.default_rng(seed).integers(-50, 50, shape).astype(dtype) for shape in shapes]

    def looped(count, *args):
        step = lambda at, state: Body(seed, [*args[3:], jnp.asarray(at, dtype), *state]).results(state)  # noqa: E731
        return lax.fori_loop(0, count, step, args[:3])

    with jax.enable_x64(dtype == "int64"):
        try:
            assert_agrees(looped, 3, *args)
        except AssertionError:
            # XLA's CPU back end gets about one of these in a hundred wrong, and is right with one operation at a time.
            ours = syncut.jax.jit(looped, strict=True)(3, *args)
            with jax.disable_jit():
                assert_same(ours, looped(3, *map(jnp.asarray, args)))
