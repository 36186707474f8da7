"""More loop-bound programs, of other libraries and other operations than those in programs.py, in the same form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from programs import Program, Result, centred, classification, helmholtz, logistic_loss, program, rosenbrock, uniform


@program
def optimistix_bfgs() -> Program:
    """BFGS with its backtracking line search, on a logistic regression with 500 rows and 24 features."""
    import optimistix

    def f(x: Array, y: Array) -> Result:
        solver = optimistix.BFGS(rtol=1e-5, atol=1e-5)
        solution = optimistix.minimise(
            lambda w, _: logistic_loss(w, x, y), solver, jnp.zeros(24), max_steps=60, throw=False
        )
        return 60, logistic_loss(solution.value, x, y)

    return f, classification(500, 24)


@program
def optimistix_newton() -> Program:
    """Newton's method, with an LU factorisation in each step, on Bratu's problem at 12 points for 20 heats."""
    import optimistix

    def bratu(u: Array, heat: Array) -> Array:
        p = jnp.pad(u, 1)
        return p[:-2] - 2 * u + p[2:] + heat * jnp.exp(u) / 13**2

    def f(heats: Array) -> Result:
        def step(u: Array, heat: Array) -> tuple[Array, Array]:
            solution = optimistix.root_find(bratu, optimistix.Newton(rtol=1e-4, atol=1e-4), u, heat, throw=False)
            return solution.value, solution.value.max()

        return len(heats), lax.scan(step, jnp.zeros(12), heats)[1]

    return f, (np.linspace(0.1, 3, 20, dtype="float32"),)


@program
def lineax_bicgstab() -> Program:
    """BiCGStab on a 64 x 64 stencil with a drift."""
    import lineax

    def f(b: Array) -> Result:
        operator = lineax.FunctionLinearOperator(
            lambda u: helmholtz(u, 0.2) + 0.1 * jnp.roll(u, 1, 0), jax.eval_shape(lambda: b)
        )
        solution = lineax.linear_solve(operator, b, lineax.BiCGStab(rtol=0, atol=0, max_steps=25), throw=False)
        return 25, jnp.linalg.norm(solution.value)

    return f, (uniform(1, 64, 64),)


@program
def scipy_gmres() -> Program:
    """jax.scipy's GMRES on a dense system of 200 unknowns, with 6 restarts of 10 steps."""

    def f(a: Array, b: Array) -> Result:
        x, _ = jax.scipy.sparse.linalg.gmres(a, b, tol=0.0, restart=10, maxiter=6, solve_method="incremental")
        return 60, jnp.linalg.norm(x)

    return f, (np.eye(200, dtype="float32") + centred(1, 200, 200) / 10, uniform(2, 200))


@program
def scipy_minimize() -> Program:
    """jax.scipy's BFGS on Rosenbrock's function in 10 dimensions, for 12 steps."""
    from jax.scipy.optimize import minimize

    def f(x0: Array) -> Result:
        result = minimize(rosenbrock, x0, method="BFGS", options={"maxiter": 12})
        return result.nit, result.fun

    return f, (np.zeros(10, "float32"),)


@program
def odeint_gradient() -> Program:
    """jax.experimental.ode on a damped pendulum, saved at 40 times, and the gradient by its adjoint."""
    from jax.experimental.ode import odeint

    def f(y0: Array, friction: Array) -> Result:
        def loss(friction: Array) -> Array:
            path = odeint(
                lambda y, _: jnp.stack([y[1], -friction * y[1] - jnp.sin(y[0])]),
                y0,
                jnp.linspace(0, 20, 40),
                rtol=1e-5,
                atol=1e-5,
            )
            return jnp.sum(path**2)

        return 80, jax.value_and_grad(loss)(friction)

    return f, (np.array([2.5, 0], "float32"), np.float32(0.2))


@program
def adam_mlp() -> Program:
    """300 steps of Adam on a network with 32 hidden units and a batch of 64."""
    import optax

    def f(weights: tuple[Array, ...], x: Array, y: Array) -> Result:
        def loss(weights: tuple[Array, ...]) -> Array:
            return jnp.mean((jnp.tanh(x @ weights[0] + weights[1]) @ weights[2] - y) ** 2)

        optimiser = optax.adam(1e-3)

        def step(_: Array, carry: Any) -> Any:
            updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
            return optax.apply_updates(carry[0], updates), state

        return 300, loss(lax.fori_loop(0, 300, step, (weights, optimiser.init(weights)))[0])

    return f, ((centred(4, 10, 32) / 3, centred(5, 32) / 3, centred(6, 32) / 5), *classification(64, 10))


@program
def viterbi() -> Program:
    """The likeliest path of a hidden Markov model with 48 states, over 1,000 steps and back."""

    def f(moves: Array, emissions: Array, seen: Array) -> Result:
        def forward(best: Array, symbol: Array) -> tuple[Array, Array]:
            scores = best[:, None] + moves
            return scores.max(0) + emissions[:, symbol], scores.argmax(0)

        best, sources = lax.scan(forward, jnp.zeros(48), seen)
        return 2 * len(seen), lax.scan(lambda state, row: (row[state], state), best.argmax(), sources, reverse=True)[1]

    return f, (
        np.log(uniform(1, 48, 48) + 0.01),
        np.log(uniform(2, 48, 20) + 0.01),
        (20 * uniform(3, 1000)).astype("int32"),
    )


@program
def particle_filter() -> Program:
    """4,096 particles over 100 steps, resampled by a cumulative sum and a binary search."""

    def f(key: Array, ys: Array) -> Result:
        def step(particles: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            move, shift = jax.random.split(given[0])
            particles = 0.9 * particles + 0.5 * jax.random.normal(move, particles.shape)
            weights = jax.nn.softmax(-2 * (given[1] - particles) ** 2)
            chosen = jnp.searchsorted(jnp.cumsum(weights), (jnp.arange(4096) + jax.random.uniform(shift)) / 4096)
            return particles[chosen], weights @ particles

        return len(ys), jnp.mean(lax.scan(step, jnp.zeros(4096), (jax.random.split(key, len(ys)), ys))[1] ** 2)

    return f, (jax.random.key(0), centred(1, 100))


@program
def beam_search() -> Program:
    """A beam of 8 over a vocabulary of 64, for 200 steps."""

    def f(moves: Array) -> Result:
        def step(at: Array, beam: tuple[Array, Array]) -> tuple[Array, Array]:
            scores, chosen = lax.top_k((beam[0][:, None] + moves[beam[1][:, at]]).ravel(), 8)
            return scores, beam[1][chosen // 64].at[:, at + 1].set(chosen % 64)

        return 200, lax.fori_loop(0, 200, step, (-jnp.arange(8.0), jnp.zeros((8, 201), "int32")))

    return f, (np.log(uniform(1, 64, 64) + 0.01),)


@program
def gray_scott() -> Program:
    """500 steps of a reaction and a diffusion on a 192 x 192 grid, whose Laplacian is a convolution."""

    def f(u: Array, v: Array) -> Result:
        def laplacian(x: Array) -> Array:
            return jax.scipy.signal.convolve2d(
                x, jnp.array([[0.05, 0.2, 0.05], [0.2, -1, 0.2], [0.05, 0.2, 0.05]]), "same", precision="highest"
            )

        def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            u, v = state
            return u + laplacian(u) - u * v * v + 0.04 * (1 - u), v + 0.5 * laplacian(v) + u * v * v - 0.1 * v

        return 500, [field.mean() for field in lax.fori_loop(0, 500, step, (u, v))]

    return f, (1 - uniform(1, 192, 192) / 2, uniform(2, 192, 192) / 2)


@program
def wide_network() -> Program:
    """20 layers of 1,024 units on a batch of 1,024. Its products are large, so it should stay with XLA."""

    def f(weights: Array, x: Array) -> Result:
        return 20, jnp.mean(lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x @ weights), x) ** 2)

    return f, (centred(1, 1024, 1024) / 16, centred(2, 1024, 1024))
