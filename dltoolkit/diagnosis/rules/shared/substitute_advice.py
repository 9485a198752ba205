"""What `cheaper-call` says of each substitute."""

_VALUES = "Eigenvectors are computed, and never read"
_EVERYWHERE = (
    "This computes on the other elements too. If they can give NaN or infinity, replace them by a "
    "harmless number first, with another where, or the gradient will be NaN."
)
# The title and the fix.
ADVICE = {
    "svdvals": ("Singular vectors are computed, and never read", "Call torch.linalg.svdvals."),
    "thin svd": (
        "An SVD computes a whole square matrix of vectors, of which few are read",
        "Call torch.linalg.svd with full_matrices=False.",
    ),
    "eigvalsh": (_VALUES, "Call torch.linalg.eigvalsh."),
    "eigvals": (_VALUES, "Call torch.linalg.eigvals, or eigvalsh if the matrix is symmetric."),
    "eigh": (
        "A symmetric matrix goes to the solver for general eigenproblems",
        "Call torch.linalg.eigh, or eigvalsh for the values alone. The results are real, and "
        "the smallest value comes first, so check the code that picks among them.",
    ),
    "matmul": (
        "A matrix product is written as a sum over a broadcast tensor",
        "Write it with @ or torch.einsum, which builds no tensor of all the terms.",
    ),
    "normalize": (
        "Cosines of all pairs are taken from broadcast tensors",
        "Normalize each set of rows with F.normalize, and take a @ b.T.",
    ),
    "lu_solve": (
        "Each solve factorizes the same matrix again",
        "Call LU, pivots = torch.linalg.lu_factor(A) once, before the loop, and here "
        "torch.linalg.lu_solve(LU, pivots, b). That takes a vector b as b[:, None].",
    ),
    "cholesky": (
        "A matrix is factorized once for a solve, and again for its determinant",
        "If it is a covariance, call L = torch.linalg.cholesky(K) once. The solve is "
        "torch.cholesky_solve(y, L), with y as a column, and the log-determinant is "
        "2 * L.diagonal().log().sum(). For another matrix, share torch.linalg.lu_factor.",
    ),
    "factors": (
        "A Kronecker product is formed for one product",
        "Apply each factor to its own axis, and skip those that are identities. With X = x.reshape"
        '(A.shape[1], B.shape[1], -1), kron(A, B) @ x has the elements of einsum("ia,abk,jb->ijk", '
        "A, X, B). Likewise x @ kron(A, B).T is the transpose of that for x.T.",
    ),
    "cat": (
        "Circular padding is slow in the backward pass",
        "Pad with torch.cat([x[..., -p:], x, x[..., :p]], -1), and likewise along each other "
        'periodic axis. For a convolution with padding_mode="circular", do that before it, and '
        "create it with padding=0.",
    ),
    "lerp": (
        "A moving average makes several copies of each weight",
        "Update it in place, under torch.no_grad(): torch._foreach_lerp_(list(average.parameters"
        "()), list(model.parameters()), 1 - decay). It needs no load_state_dict. Do the same for "
        "buffers of floats, such as a batch norm's.",
    ),
    "decay": (
        "A penalty on the weights' squares goes through autograd",
        "Take it out of the loss, and give those weights twice its factor as the optimizer's "
        "weight_decay. The loss that you print then lacks the penalty.",
    ),
    "once": (
        "One matrix is factorized once for each copy of it in a batch",
        "Pass the one matrix, without expand. Its factors broadcast over the batch. To a solve, "
        "give all the right-hand sides as columns of one matrix. To a distribution, also give "
        "validate_args=False, since its checks expand the matrix.",
    ),
    "narrow": (
        "Wide rows are passed along a graph's edges, and only then made narrow",
        "Apply this layer's weight first, and pass its narrow result along the edges. Add its bias "
        "last. For a sum or a mean over the neighbours, that gives the same.",
    ),
    "sum first": (
        "A linear layer is applied to rows that are then only added up",
        "Take this sum or mean first, and then apply the linear layer that came just before it. "
        "Its bias must count as often as before: once for each row of a sum, and not at all for an "
        "empty group. In PyG, move that layer from message to after propagate.",
    ),
    "pick first": (
        "Layers go through all the rows, and only a few of their results are picked",
        "Pick the rows before those layers: layers(x[mask]) for layers(x)[mask]. Pick only after "
        "the last layer that mixes the rows, such as a batch norm or a graph's convolution. If "
        "some steps read other rows too, as for a metric, keep all of them in those steps.",
    ),
    "upsample last": (
        "A field is upsampled, and only then goes through a convolution of one point",
        "Convolve first, and upsample the result. That gives the same.",
    ),
    "spectrum": (
        "A spectrum is transformed back, and at once forward again",
        "Go on with the spectrum that you had: for a second derivative, multiply it by -k**2. "
        "After irfft that is the same only if it was a real field's spectrum. A derivative at the "
        "highest frequency of an even grid is not, so compare the two forms once.",
    ),
    "cross": (
        "Very many tiny matrices are each factorized by a library",
        "Use the formula. For three rows a, b and c, the determinant is (a * cross(b, c)).sum(-1), "
        "and the inverse is stack([cross(b, c), cross(c, a), cross(a, b)], -1) over that. For "
        "[[p, q], [r, s]] they are p * s - q * r, and [[s, -q], [-r, p]] over that. It is less "
        "accurate for a matrix that is nearly singular.",
    ),
    "sorted": (
        "An ensemble's spread is taken from all the pairs of its members",
        "Put the m members on the last axis, and sort them. The sum of |a - b| over all pairs is "
        "then 2 * (w * sorted).sum(-1), with w = 2 * torch.arange(m) - m + 1. For a mean, divide "
        "that by m * m.",
    ),
    "lstsq": (
        "A pseudo-inverse is formed for one product",
        'Write torch.linalg.lstsq(A, b, driver="gelsd").solution for pinv(A) @ b. The default '
        "driver can fail on a badly conditioned matrix.",
    ),
    "same svd": (
        "A matrix whose SVD the step has is factorized again",
        "Use U, s, Vh from torch.linalg.svd(A, full_matrices=False). With keep = s > s[0] * "
        "max(A.shape) * torch.finfo(s.dtype).eps, the rank is keep.sum(), and pinv(A) @ b is "
        "(Vh[keep].mH / s[keep]) @ (U[:, keep].mH @ b). The condition is s[0] / s[-1].",
    ),
    "where": (
        "Elements are picked by a mask, and put back under it",
        f"Write y = torch.where(mask, f(x), y) for y[mask] = f(x[mask]). {_EVERYWHERE}",
    ),
    "masked sum": (
        "Elements are picked by a mask, only to be added up",
        "Write torch.where(mask, f(x), 0).sum() for f(x[mask]).sum(), and divide by mask.sum() for "
        f'a mean. Give a loss reduction="none" for that. {_EVERYWHERE}',
    ),
    "products": (
        "A power of a matrix is formed for one product",
        "Multiply the vector by the matrix that many times instead, as in A @ (A @ x).",
    ),
    "topk": (
        "Everything is sorted, and only the first or last few are read",
        "Call torch.topk, with largest=False for the smallest. It gives the most extreme first, "
        "so flip it for the last few of a sort. Among equal values it may pick others.",
    ),
    "embedding": (
        "A one-hot matrix is multiplied, which only picks rows",
        "Pick them by their indices: F.embedding(indices, W) for one_hot @ W, or an nn.Embedding "
        "in place of an nn.Linear.",
    ),
    "cdist": (
        "Distances are taken from the differences of all pairs",
        'Call torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist"), and square it if '
        "you need squares. Without that argument it is faster, but small distances are wrong.",
    ),
    "rfft": (
        "Real numbers go through a complex FFT, and only the real part comes back",
        "Use the real transforms, such as torch.fft.rfft2 and irfft2, and give the latter the "
        "size. Their last axis has only n // 2 + 1 frequencies, from rfftfreq. The result is the "
        "same only if what multiplies the spectrum at -k is the conjugate of that at k. That is "
        "not so for a one-sided filter, or for a derivative at the highest frequency of an even "
        "grid. So compare the two forms once.",
    ),
}
_JAX_FIXES = {
    "thin svd": "Pass full_matrices=False.",
    "topk": "Call jax.lax.top_k, on the negated values for the smallest. It gives the most "
    "extreme first, so flip it for the last few of a sort. Take its last value with .min(-1): "
    "after an index, XLA sorts everything again.",
    "matmul": "Write it with @ or jnp.einsum, which builds no array of all the terms. Under vmap, "
    "that holds for the product of a matrix and a vector too.",
    "embedding": "Index instead (table[ids]), or add up with jax.ops.segment_sum.",
    "rfft": ADVICE["rfft"][1].replace("torch.", "jnp."),
    **{name: ADVICE[name][1] for name in ("cross", "factors")},
}
JAX_ADVICE = {name: (ADVICE[name][0], fix) for name, fix in _JAX_FIXES.items()} | {
    "broadcast": (
        "Very many tiny matrices are multiplied one by one",
        "On a CPU, write a @ b as sum(a[..., :, k, None] * b[..., None, k, :] for k in "
        "range(a.shape[-1])), which XLA fuses.",
    ),
    "components": (
        "The differences of all pairs have their few coordinates on the last axis",
        "On a CPU, keep one array for each coordinate: d = [x[:, None, k] - x[:, k] for k in "
        "range(3)], and r2 = sum(c * c for c in d). Sum over the partners for each coordinate, and "
        "stack only those sums.",
    ),
}
