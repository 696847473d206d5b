"""What the solvers ask of scores that stay on an accelerator: only slates cross to the host."""

from functools import partial

import jax
import jax.numpy as jnp

RUN = 256


@partial(jax.jit, static_argnums=1)
def top(scores: jax.Array, k: int) -> jax.Array:
    """The k best lie in the k runs of columns with the highest maxima, so only those are sorted."""
    users, n = scores.shape
    if n <= k * RUN:
        return jax.lax.top_k(scores, k)[1]
    runs = jnp.pad(scores, ((0, 0), (0, -n % RUN)), constant_values=-jnp.inf)
    # In their own order, so that ties go to the first column and never to the padding.
    best = jax.lax.top_k(runs.reshape(users, -1, RUN).max(2), k)[1].sort(1)
    columns = (best[..., None] * RUN + jnp.arange(RUN)).reshape(users, -1)
    return pick(columns, jax.lax.top_k(pick(runs, columns), k)[1])


@jax.jit
def pick(table: jax.Array, columns: jax.Array) -> jax.Array:
    return jnp.take_along_axis(table, columns, 1)


@jax.jit
def put(table: jax.Array, columns: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[jnp.arange(len(table))[:, None], columns].set(values)
