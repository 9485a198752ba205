"""Inductor's C++ kernels, on synthetic code in the layout that it generates."""

from dltoolkit.models.costs import Cost
from dltoolkit.models.costs.inductor_cpp import kernel_costs


def kernel(name, pointers, *bounds):
    loops = "".join(
        f"for(int64_t x{depth}=static_cast<int64_t>(0L); x{depth}<static_cast<int64_t>({bound});\n"
        for depth, bound in enumerate(bounds)
    )
    return f"{name} = async_compile.cpp_pybinding([], r'''\nvoid kernel({pointers})\n{loops}''')\n"


def test_sizes_follow_the_buffers_and_the_loops():
    pointers = "float* in_out_ptr0, const int64_t* in_ptr0, const at::BFloat16* in_ptr1"
    code = (
        kernel("cpp_fused_add_embedding_tanh_0", pointers, "10L", "8L")
        + kernel("cpp_fused_mul_1", "float* out_ptr0, const int64_t ks0", "ks0")
        + """
    def call(self, args):
        assert_size_stride(index, (10, ), (1, ))
        assert_size_stride(table, (5000, 8), (8, 1))
        buf0 = empty_strided_cpu((10, 8), (8, 1), torch.float32)
        buf1 = buf0; del buf0  # reuse
        cpp_fused_add_embedding_tanh_0(buf1, index, table)
        buf2 = empty_strided_cpu((s0, ), (1, ), torch.float32)
        cpp_fused_mul_1(buf2, s0)"""
    )
    cost = Cost(2 * 80, 2 * 4 * 80 + 8 * 10 + 2 * 80, "float32")
    shapes = [(10, 8), (10,), (5000, 8)]
    assert kernel_costs(code) == {"cpp_fused_add_embedding_tanh_0": (cost, shapes)}
