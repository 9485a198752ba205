"""Solvers and FFTs, by the leading terms of their textbook operation counts."""

import math
from collections.abc import Callable
from functools import partial

from dltoolkit.models.costs.base import Cost
from dltoolkit.models.costs.call import Call, Model, broadcast, named, read


def lu(m: int, n: int) -> float:
    return m * n**2 - n**3 / 3


def cholesky(_: int, n: int) -> float:
    return n**3 / 3


def householder(m: int, n: int) -> float:
    return 2 * lu(m, n)


def eigh(_: int, n: int, vectors: bool = True) -> float:
    return (9 if vectors else 4 / 3) * n**3


def svd(m: int, n: int, vectors: bool = True) -> float:
    return 14 * m * n**2 + 8 * n**3 if vectors else 4 * lu(m, n)


def fft(elements: int, points: int, real: bool) -> float:
    """`points` of the `elements` are transformed together."""
    return (2.5 if real else 5) * elements * math.log2(max(points, 1))


def _factor(call: Call, count: Callable[..., float], vectors_at: int | None = None) -> Cost:
    a = call[0]
    options = () if vectors_at is None else (call.value(vectors_at),)
    flops = count(max(a.shape[-2:]), min(a.shape[-2:]), *options)
    return Cost(math.prod(a.shape[:-2]) * flops, a.bytes + a.size * a.item, a.dtype)


def _solve(call: Call, matrix: int, sides: int, triangles: int, factor: bool = False) -> Cost:
    a, b = call[matrix], call[sides]
    n = a.shape[-1]
    if len(b.shape) == 1 or b.shape == a.shape[:-1]:  # Vectors.
        out = broadcast(a.shape[:-1], b.shape)
    else:
        out = broadcast(a.shape[:-2], b.shape[:-2]) * math.prod(b.shape[-2:])
    flops = triangles * n * out + factor * math.prod(a.shape[:-2]) * lu(n, n)
    return Cost(flops, read((a, b)) + out * b.item, a.dtype)


def _fft(call: Call) -> Cost:
    x, axes = call[0], call.value(1)
    full = list(x.shape)
    if call.name == "_fft_c2r":
        full[axes[-1]] = call.value(3)
    elements = math.prod(full)
    written = elements * x.item
    if call.name == "_fft_c2r":
        written //= 2
    elif call.name == "_fft_r2c":
        last = full[axes[-1]]
        written = 2 * written // last * (last // 2 + 1 if call.value(3) else last)
    flops = fft(elements, math.prod(full[axis] for axis in axes), call.name != "_fft_c2c")
    return Cost(flops, x.bytes + written, x.dtype)


SOLVERS: dict[str, Model] = {
    **named(
        "linalg_lu_factor_ex linalg_lu _linalg_det _linalg_slogdet", partial(_factor, count=lu)
    ),
    **named("linalg_cholesky_ex cholesky", partial(_factor, count=cholesky)),
    "linalg_inv_ex": partial(_factor, count=lambda _, n: 2 * n**3),
    "cholesky_inverse": partial(_factor, count=lu),
    **named("geqrf linalg_lstsq", partial(_factor, count=householder)),
    "linalg_qr": partial(_factor, count=lambda m, n: 2 * householder(m, n)),  # With Q.
    "_linalg_eigh": partial(_factor, count=eigh, vectors_at=2),
    "_linalg_svd": partial(_factor, count=svd, vectors_at=2),
    "linalg_eig": partial(_factor, count=lambda _, n: 25 * n**3),
    "_linalg_eigvals": partial(_factor, count=lambda _, n: 10 * n**3),
    "_linalg_solve_ex": partial(_solve, matrix=0, sides=1, triangles=2, factor=True),
    "linalg_lu_solve": partial(_solve, matrix=0, sides=2, triangles=2),
    "cholesky_solve": partial(_solve, matrix=1, sides=0, triangles=2),
    "linalg_solve_triangular": partial(_solve, matrix=0, sides=1, triangles=1),
    "triangular_solve": partial(_solve, matrix=1, sides=0, triangles=1),
}
FFTS = named("_fft_c2c _fft_r2c _fft_c2r", _fft)
