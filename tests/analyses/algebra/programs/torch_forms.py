"""Many spellings in one step. A comment gives the rule and form due at its line, if any."""

import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
n = int(os.getenv("MATRIX_SIZE", "256"))
linear, low, high, wide, other = (
    nn.Linear(*sizes, bias=False) for sizes in [(n, n), (n, 4), (4, n), (n, n), (n, 1)]
)
weight, factor = (torch.randn(n, n, requires_grad=True) for _ in range(2))
frozen, basis = torch.randn(n, n), torch.randn(n, n)
attend = nn.MultiheadAttention(n, 1, bias=False)
history = []
picks = torch.tensor([3, 5, 8])


def operands():
    made = {name: torch.randn(n, n) for name in "ABCH"} | {name: torch.randn(n) for name in "duv"}
    made["S"] = made["C"] / n + torch.eye(n)
    made |= {"X": torch.randn(n, 8), "P": torch.randn(2, n, n), "Q": torch.randn(2, n, n)}
    return made | {"Y": torch.randn(2, n, 4), "e": torch.randn(n - 1)}


def order(A, B, v):
    return A @ B @ v  # chain-order chain


def order_mm(A, B, X):
    return torch.mm(A.mm(B), X)  # chain-order chain


def order_mv(H, v):
    return torch.mv(H.t() @ H, v)  # chain-order chain


def order_from_the_right(A, B, u):
    return u @ (A @ B)  # chain-order chain


def order_transposed(A, B, X):
    return (A @ B).T @ X  # chain-order chain


def order_of_four(A, B, X, u):
    return A @ X @ X.T @ B @ u  # chain-order chain


def order_scaled(A, B, v):
    return (A @ B / 3) @ v  # chain-order chain


def order_batched(P, Q, Y):
    return torch.bmm(P @ Q, Y)  # chain-order chain


def order_einsum(A, B, v):
    both = torch.einsum("ij,jk->ik", A, B)  # chain-order chain
    return torch.einsum("ik,k->i", both, v)


def order_linear(A, B, X):
    return F.linear(X.T, A @ B)  # chain-order chain


def order_outer(u, v, A):
    return torch.outer(u, v) @ A  # chain-order chain


def order_autocast(A, B, X):
    with torch.autocast("cpu"):
        return (A @ B @ X).float()  # chain-order chain


def order_trained(X):
    (weight @ factor @ X).sum().backward()  # chain-order chain


def good_order(A, B, v, X):
    return A @ (B @ v), X.T @ A @ B, torch.linalg.multi_dot([B, A, X])


def reused_intermediate(A, B, v):
    both = A @ B
    return both @ v, both.sum()


def exported_intermediate(A, B, v):
    both = A @ B
    return both @ v, both.numpy()


def patched_intermediate(A, B, v):
    both = A @ B
    result = both @ v
    both[0] = 0
    return result, both.sum()


def operand_updated_in_between(A, B, v):
    both = A @ B
    B.add_(1)
    return both @ v


def activation_in_between(A, B, v):
    return (A @ B).relu() @ v


def layers(A):
    (other(wide(linear(A))) + high(low(A)).mean()).sum().backward()


def parallel_layers(A):
    with torch.no_grad():
        tall = torch.cat([A] * 4)
        return linear(tall) + wide(tall)


def lora(A):
    (F.linear(A, frozen) + A @ low.weight.T @ high.weight.T * 0.5).sum().backward()


def attention(P, Q):
    return torch.softmax(P @ Q.mT / 16, -1) @ Q


def checkpointed(A):
    for reentrant in (True, False):
        x = (A + reentrant).requires_grad_()
        checkpoint(lambda x: (x @ weight).tanh(), x, use_reentrant=reentrant).sum().backward()


def repeated(A, B, C):
    for _ in range(4):
        C = torch.tanh(C + A @ B)  # repeated-product step
    return C


def repeated_transposed(A, B):
    first = (A @ B).tanh()
    return first * torch.mm(B.T, A.T)  # repeated-product step


def repeated_inverse(S, v):
    for _ in range(6):
        v = (S.inverse() @ v).tanh()  # repeated-product step
    return v


def repeated_without_brackets(A, B):
    return (A.T @ B).T @ A.T @ B  # repeated-product brackets


def conjugated(A, B, C):
    Z, W, V = (torch.complex(part, A)[:96, :96] for part in (A, B, C))
    return (Z @ W) * (Z.conj() @ W), Z @ V + Z.conj() @ W.T


def changed_through_numpy(A, B):
    first = A @ B
    B.numpy()[0] += 1
    return first * (A @ B)


def nothing_ever_changes():
    return torch.softmax(basis @ frozen / 16, -1).sum()


def kept_for_later(A, B, v):
    history.append(A @ B)
    return history[-1] @ v


def sparse(A, B, v):
    few = A[:32, :32].relu().to_sparse()
    return few @ (few @ B[:32]), torch.zeros(0, n) @ B @ v


def repeated_in_every_step():
    return torch.rand(n) * (frozen @ basis)  # repeated-product steps


def updated_between_products(A, B):
    first = A @ B
    B[0].mul_(2)
    return first * (A @ B)


def scaled_by_another_number(A, B):
    return [((A * t) @ B).tanh() for t in (2.0, 3.0, 4.0)]


def in_two_precisions(A, B):
    A, B = A[:64, :64], B[:64, :64]
    with torch.autocast("cpu"):
        rough = A @ B
    return (A @ B) * rough * (A.bfloat16().float() @ B)


def factor_left(A, B, C):
    return A @ B + A @ C  # common-factor factor


def factor_right(A, B, C, H):
    return B @ A - 2 * (C @ A) + H  # common-factor factor


def factor_addmm(A, B, C):
    return torch.addmm(A @ B, A, C)  # common-factor factor


def factor_in_a_loop(A, P, Q, B, C):
    total = torch.zeros(n, n)
    for term in (*P, *Q, B, C):
        total += A @ term  # common-factor factor
    return total


def expand(A, H, v):
    return (A - H.T @ H) @ v  # common-factor expand


def expand_from_the_left(A, B, C, X):
    return X.T @ (A @ B + 0.5 * C)  # common-factor expand


def expand_the_identity(X, A):
    return (torch.eye(n) - X @ X.T) @ A[:, :2]  # common-factor expand


def inside_a_library(X, A):
    return attend(X.T[:1], A, A)


def no_common_factor(A, B, C):
    return A @ B + C @ A, A @ (B + C)


def reused_summand(A, B, C):
    first = A @ B
    return first + A @ C, first.sum()


def inverse(S, v):
    return torch.linalg.inv(S) @ v  # explicit-inverse general


def inverse_on_another_line(S, v):
    precision = torch.linalg.inv(S.T)  # explicit-inverse general
    weights = precision.mv(v)
    return weights.sum()


def inverse_on_the_right(S, X):
    return X.T @ S.inverse()  # explicit-inverse general


def inverse_in_a_form(S, u, v):
    return u @ torch.inverse(S) @ v  # explicit-inverse general


def inverse_triangular(S, v):
    return S.tril().inverse() @ v  # explicit-inverse lower


def inverse_cholesky(S, X):
    return torch.cholesky_inverse(S) @ X  # explicit-inverse cholesky


def reused_inverse(S, u, v):
    inverted = S.inverse()
    return inverted @ u, inverted @ v


def solved(S, v):
    return torch.linalg.solve(S, v)


def diagonal(d, A):
    return torch.diag(d) @ A  # structured-product diagonal


def diagonal_inverted(d, A):
    return torch.linalg.inv(torch.diag(d)) @ A  # structured-product diagonal


def diagonal_inside(d, A, B):
    return A @ d.diag() @ B  # structured-product diagonal


def diagonal_batched(Y, P):
    return P @ torch.diag_embed(Y[..., 0])  # structured-product diagonal


def tridiagonal(d, e, A):
    return (d.diag() + e.diag(1) - 2 * e.diag(-1)) @ A  # structured-product banded


def bidiagonal_on_the_right(d, e, A):
    return A @ (d.diag() + e.diag(1))  # structured-product banded


def filled_diagonals(d, e, A):
    band = torch.zeros(n, n)
    band.diagonal().copy_(d)
    band.diagonal(1).copy_(e)
    return band @ A  # structured-product banded


def triangular(A, B):
    big, tall = A.repeat(2, 2), B.repeat(2, 1)
    return (
        big.tril() @ tall,  # structured-product triangular
        big.triu() @ tall,  # structured-product triangular
        tall.T @ (big + 1).tril(),  # structured-product triangular
        tall.T @ (big + 1).tril().T,  # structured-product triangular
    )


def symmetric(A):
    return A @ A.T  # structured-product symmetric


def filled_in(d, u, A, B):
    first, second = torch.diag(d), torch.diag(u)
    first[0] = 1
    return first @ A, (second + B) @ A, (torch.diag(d) + 1) @ A, torch.diag(u).exp() @ A


def element(A, B):
    return (A @ B)[2, 3].item()  # partial-result elements


def row(A, B):
    return (A @ B)[-1].clone().sum()  # partial-result rows


def columns(A, B):
    return (A @ B)[:, :4].exp()  # partial-result columns


def picked_rows(A, B):
    return (A @ B)[picks]  # partial-result rows


def last_position(P, A):
    return (P @ A)[:, -1].tanh()  # partial-result rows


def last_of_a_layer(P):
    with torch.no_grad():
        return other(wide(P)[:, -1].tanh())  # partial-result layer


def trace(A, B):
    return torch.trace(A @ B)  # partial-result trace


def variance(A, B, C):
    return torch.diag(C - A.T @ B).abs()  # partial-result diagonal


def diagonals(P, Q):
    return (P @ Q).diagonal(0, -2, -1).sum()  # partial-result diagonal


def all_parts_are_read(A, B, C):
    first, second = (A @ B).chunk(2, dim=1)
    both = A @ C
    return first * second, both.trace(), both.norm(), [line.sum() for line in B @ C]
