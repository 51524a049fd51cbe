"""JAX's time to trace and compile two of the workloads for the CPU."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp


def cnd(d: jax.Array) -> jax.Array:
    k = 1 / (1 + 0.2316419 * jnp.abs(d))
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.39894228 * jnp.exp(-0.5 * d * d) * poly
    return jnp.where(d > 0, 1 - tail, tail)


def blackscholes(price: jax.Array, strike: jax.Array, years: jax.Array) -> tuple[jax.Array, jax.Array]:
    rate, vol = 0.02, 0.30
    spread = vol * jnp.sqrt(years)
    d1 = (jnp.log(price / strike) + (rate + 0.5 * vol * vol) * years) / spread
    c1, c2 = cnd(d1), cnd(d1 - spread)
    discounted = strike * jnp.exp(-rate * years)
    return price * c1 - discounted * c2, discounted * (1 - c2) - price * (1 - c1)


def compile_seconds(function: Callable[..., object], inputs: int, length: int) -> float:
    start = time.perf_counter()
    jax.jit(function).lower(*[jax.ShapeDtypeStruct((length,), jnp.float32)] * inputs).compile()
    return time.perf_counter() - start


def seconds(name: str) -> float:
    """Another program goes first, and pays for starting the compiler."""
    jax.config.update("jax_platforms", "cpu")
    compile_seconds(lambda x: x + 1, 1, 1000)
    return compile_seconds(jnp.dot, 2, 1 << 25) if name == "dot" else compile_seconds(blackscholes, 3, 1 << 23)
