"""Matrix factorisations, ragged products and scans, as JAX exports them for each platform."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tools.conformance.jax_cases import Case, Varying, batches, complexes, each, floats

PLATFORMS = ["cpu", "cuda", "tpu"]


def adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-1, -2)


def eigenpairs(a: Any, lower: bool = True) -> list[Any]:
    """Only what the phases of the vectors, and their choice for equal values, leave alone."""
    vectors, values = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    return [values, vectors * values[..., None, :] @ adjoint(vectors), adjoint(vectors) @ vectors]


def singular(a: Any, full: bool = True) -> list[Any]:
    u, values, vh = jnp.linalg.svd(a, full_matrices=full)
    count = values.shape[-1]
    product = u[..., :count] * values[..., None, :] @ vh[..., :count, :]
    return [values, product, adjoint(u) @ u, vh @ adjoint(vh)]


def factorisations() -> Iterator[Case]:
    qr = each(jnp.linalg.qr, partial(jnp.linalg.qr, mode="complete"))
    svd = each(singular, partial(singular, full=False), jnp.linalg.svdvals)
    case = partial(Case, rtol=1e-3, atol=1e-4)
    for platform in PLATFORMS:
        for name, a in [("tall", floats(2, 7, 4)), ("wide_complex", complexes(3, 6))]:
            yield case(f"qr_{name}_for_{platform}", qr, [a], "custom_call", platform)
            if platform != "tpu":
                yield case(
                    f"svd_{name}_for_{platform}",
                    svd,
                    [a],
                    "gesv" if platform == "cuda" else "gesdd",
                    platform,
                )
        both = each(eigenpairs, partial(eigenpairs, lower=False))
        yield case(f"eigh_for_{platform}", both, [floats(2, 7, 7)], "custom_call", platform)
    yield case("svd_for_tpu", singular, [floats(5, 3)], "Eigh", "tpu")
    yield case("eigh_complex", eigenpairs, [complexes(6, 6)], "heevd")
    yield Case("eigh_f64", eigenpairs, [floats(40, 40, dtype=np.float64)], rtol=1e-9, atol=1e-11)
    low_rank = floats(9, 2) @ floats(2, 9)
    hard = np.stack([low_rank, 0 * low_rank, np.eye(9), np.ones((9, 9)), np.triu(floats(9, 9))])
    yield case("svd_eigh_of_degenerate", each(singular, eigenpairs), [hard.astype(np.float32)])
    yield case("qr_of_triangular", qr, [hard[[1, 2, 4]].astype(np.float32)])
    extreme = floats(2, 5, 5) * np.array([1e25, 1e-25], np.float32)[:, None, None]
    values = each(jnp.linalg.svdvals, jnp.linalg.eigvalsh, lambda a: jnp.linalg.qr(a)[1])
    yield Case("svd_eigh_qr_of_extreme", values, [extreme], rtol=1e-3, atol=1e-31)
    yield case("svd_eigh_qr_of_any_batch", each(singular, eigenpairs, qr), [batches(3, 3)])
    yield case("eigh_of_any_order", eigenpairs, [Varying("n, n", lambda size: floats(size, size))])
    solvers = each(lambda a, _: jnp.linalg.pinv(a), lambda a, b: jnp.linalg.lstsq(a, b)[0])
    yield case("svd_in_solvers", solvers, [floats(30, 12), floats(30, 2)])


def ragged_products() -> Iterator[Case]:
    sizes = np.array([[2, 0, 3], [1, 4, 1]], np.int32)
    forms = {
        "rows": (((([1], [1]), ([], [])), [0], [0]), [floats(6, 4), floats(3, 4, 2), sizes[0]]),
        "batched_rows": (
            ((([2], [2]), ([0], [1])), [1], [0]),
            [floats(2, 6, 4), floats(3, 2, 4, 5), sizes],
        ),
        "depth": (((([1], [0]), ([], [])), [1], []), [floats(4, 6), floats(6, 2), sizes[1]]),
    }
    for name, (numbers, arguments) in forms.items():
        product = partial(
            lax.ragged_dot_general,
            ragged_dot_dimension_numbers=lax.RaggedDotDimensionNumbers(*numbers),
        )
        yield Case(
            f"ragged_dot_{name}", product, arguments, "chlo.ragged_dot", "tpu", is_also_lowered=True
        )


def cases() -> list[Case]:
    return [*factorisations(), *ragged_products()]
