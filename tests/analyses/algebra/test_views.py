"""Following views through copies, against NumPy's own indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dltoolkit.analyses.algebra.views import View, pull_back

SHAPE = (3, 4, 6)


def view_of(array, base):
    start = (array.ctypes.data - base.ctypes.data) // array.itemsize
    axes = [(n, s // array.itemsize) for n, s in zip(array.shape, array.strides, strict=True)]
    return View((0, 0), (), (), start, "int64", array.ndim).laid_out(axes)


def elements(view):
    return view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)


@given(
    st.permutations(range(3)),
    st.permutations(range(3)),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=3, max_size=3),
    st.booleans(),
)
def test_a_view_of_a_copy_is_the_same_elements_of_its_source(layout, axes, cuts, diagonal):
    storage = np.arange(np.prod(SHAPE))  # Each element is its own address.
    source = storage.reshape(SHAPE).transpose(layout)
    copy = source.copy()
    part = copy.transpose(axes)[tuple(slice(start, None, step) for start, step in cuts)]
    part = part.diagonal() if diagonal else part
    found = pull_back(view_of(part, copy), view_of(copy, copy), view_of(source, storage))
    np.testing.assert_array_equal(elements(found), part)


def test_a_reshape_is_not_followed_through_a_transposition():
    storage = np.arange(24)
    source = storage.reshape(4, 6).T
    copy = source.copy()
    flat = view_of(copy.reshape(-1), copy)
    assert pull_back(flat, view_of(copy, copy), view_of(source, storage)) is None
