"""Each family of ops against PyTorch, at sizes that reach the threaded, blocked, BLAS, Winograd and radix paths.

PyTorch computes in float64 from the same float32 values.
"""

from pathlib import Path

import pytest
import torch

import tenon

ROOT = Path(__file__).parents[2]
MATRIX, IMAGES = (613, 517), (3, 24, 61, 59)


def normal(*shape):
    return lambda: torch.randn(shape)


def positive(*shape):
    return lambda: torch.rand(shape) + 0.25


def unit(*shape):
    return lambda: torch.rand(shape) * 1.9 - 0.95


def grid(*shape):
    """Points that float32 turns into pixel coordinates exactly."""
    return lambda: (torch.randn(shape) * 256).round() / 256


def integers(stop, *shape):
    return lambda: torch.randint(stop, shape)


def flags(*shape):
    return lambda: torch.rand(shape) < 0.4


def complexes(*shape):
    return lambda: torch.randn(shape, dtype=torch.complex64)


def transposed(make):
    return lambda: make().mT.contiguous().mT


def channels_last(make):
    return lambda: make().contiguous(memory_format=torch.channels_last)


def definite(*shape):
    def make():
        x = torch.randn(shape) / shape[-1] ** 0.5
        return x @ x.mT + torch.eye(shape[-1])

    return make


def factor(make):
    return lambda: torch.linalg.cholesky(make())


def small(*shape):
    return lambda: torch.randn(shape) / shape[-1] ** 0.5


def log_chances(*shape):
    return lambda: torch.randn(shape).log_softmax(-1)


def labels(classes, *shape):
    return lambda: torch.randint(1, classes, shape)


def permutation(size):
    return lambda: torch.randperm(size)


X, XT, P, U, ROW = normal(*MATRIX), transposed(normal(*MATRIX)), positive(*MATRIX), unit(*MATRIX), normal(517)
WIDE, MASK, LONG, IMAGE, CHANNEL = (
    integers(2**40, *MATRIX),
    flags(*MATRIX),
    normal(400_003),
    normal(*IMAGES),
    positive(24),
)
QUERY, KEY, SPD = normal(2, 4, 300, 48), normal(2, 2, 700, 48), definite(3, 150, 150)


def each(names, *args, **kwargs):
    return [(name, args, kwargs) for name in names.split()]


# By file of ops/aten, a list of (op, arguments, keywords). An argument that is a function makes a tensor.
FAMILIES = {
    "activations": each("gelu silu elu mish softplus log_sigmoid hardswish leaky_relu", XT)
    + each("gelu_backward silu_backward tanh_backward", X, U)
    + each("glu", IMAGE, 1),
    "adaptive_max": each("adaptive_max_pool2d", IMAGE, [7, 23]),
    "arithmetic": each("add sub mul", X, XT) + each("div remainder fmod", X, P) + each("add", WIDE, ROW, alpha=3),
    "attention": each("scaled_dot_product_attention", QUERY, KEY, KEY, flags(300, 700), enable_gqa=True)
    + each("scaled_dot_product_attention", KEY, KEY, KEY, is_causal=True)
    + each("_scaled_dot_product_flash_attention_for_cpu", QUERY, KEY, KEY, 0.0, True),
    "batch_norm": each("native_batch_norm", IMAGE, CHANNEL, CHANNEL, None, None, True, 0.1, 1e-5)
    + each("batch_norm", channels_last(IMAGE), CHANNEL, CHANNEL, CHANNEL, CHANNEL, False, 0.1, 1e-5, False)
    + each("native_batch_norm_backward", IMAGE, IMAGE, CHANNEL, None, None, CHANNEL, CHANNEL, True, 1e-5, [True] * 3),
    "bessel": each("i0 special_i0e special_i1 special_i1e", XT),
    "bitwise": each("bitwise_and bitwise_or bitwise_xor", WIDE, transposed(WIDE))
    + each("bitwise_right_shift", WIDE, integers(40, 517)),
    "blending": each("lerp addcmul addcdiv", X, XT, P),
    "clamping": each("clamp", XT, -0.5, 0.5) + each("maximum minimum", X, ROW) + each("relu", X),
    "comparisons": each("lt ge eq ne", X, XT) + each("where", MASK, X, ROW) + each("masked_fill", X, MASK, 2),
    "contractions": each("tensordot", X, XT, [1], [1]) + each("kron", normal(30, 20), normal(25, 27)),
    "conversion": each("_to_copy", XT, dtype=torch.bfloat16)
    + each("_to_copy", X, dtype=torch.int16)
    + each("contiguous", channels_last(IMAGE)),
    "convolution": each("conv2d", normal(2, 64, 40, 38), normal(72, 64, 3, 3), normal(72), [1, 1], [1, 1])
    + each("conv2d", channels_last(IMAGE), normal(40, 24, 5, 4), None, [2, 1], [2, 0], [1, 2])
    + each("conv2d", IMAGE, normal(70, 24, 1, 1))
    + each("conv2d", IMAGE, normal(24, 1, 3, 3), CHANNEL, [1, 1], [1, 1], [1, 1], 24)
    + each("conv_transpose2d", IMAGE, normal(24, 10, 3, 3), None, [2, 2])
    + each("conv1d", normal(2, 40, 3001), normal(48, 20, 7), None, [1], [3], [1], 2)
    + each("conv3d", normal(1, 8, 20, 21, 22), normal(16, 8, 3, 3, 3))
    + each(
        "convolution_backward",
        IMAGE,
        IMAGE,
        normal(24, 24, 3, 3),
        [24],
        [1, 1],
        [1, 1],
        [1, 1],
        False,
        [0, 0],
        1,
        [True] * 3,
    ),
    "counting": each("bincount", integers(999, 400_003), LONG)
    + each("_unique2", integers(5000, 400_003), True, True, True),
    "ctc": each("ctc_loss", log_chances(60, 64, 30), labels(30, 64, 12), [60] * 64, [12] * 64),
    "diagonals": each("tril triu", XT, 3) + each("diag_embed", normal(5, 300)) + each("trace", X),
    "distances": each("_cdist_forward", normal(300, 70), normal(210, 70), 2.0, None)
    + each("_pdist_forward", normal(300, 70), 1.0)
    + each("cosine_similarity", X, XT),
    "divisors": each("gcd lcm", integers(9999, *MATRIX), integers(9999, 517)),
    "dropout": each("dropout alpha_dropout", XT, 0.5, False),
    "einsum": each("einsum", "bhqd,bgkd->bqk", [QUERY, KEY]) + each("einsum", "ij,kj,k->i", [X, XT, normal(613)]),
    "embeddings": each("embedding", X, integers(613, 40, 50))
    + each("embedding_dense_backward", X, integers(90, 613), 90, 3, True),
    "exponentials": each("exp exp2 expm1 sigmoid", XT) + each("log log2 log10 log1p", P) + each("logaddexp", X, XT),
    "export": each("lift_fresh_copy", XT) + each("_unsafe_index", X, [integers(613, 900)]),
    "factories": each("full_like", XT, 1.5) + each("eye", 613, 517) + each("zeros", [613, 517]),
    "factorizations": each("linalg_cholesky linalg_eigvalsh", SPD) + each("linalg_svdvals", normal(2, 200, 130)),
    "fft": each("fft_fft fft_ifft2 fft_irfft", complexes(*MATRIX))
    + each("fft_rfft fft_rfft2", normal(96, 4096))
    + each("fft_fft", complexes(1 << 18))
    + each("fft_rfft", normal(100_003)),
    "filtering": each("_upsample_bilinear2d_aa _upsample_bicubic2d_aa", IMAGE, [25, 80], False),
    "floating_point": each("signbit", XT) + each("ldexp", X, integers(9, 517)),
    "formulas": each("sinc sgn", XT) + each("xlogy special_xlog1py", X, P),
    "functions": each("linalg_pinv", SPD) + each("linalg_matrix_power", SPD, 3),
    "gamma": each("polygamma", 2, P),
    "gather_scatter": each("gather", XT, 0, integers(613, *MATRIX))
    + each("index_select", X, 1, integers(517, 900))
    + each("scatter_add", X, 0, integers(613, *MATRIX), XT),
    "grid_sampling": each("grid_sampler_2d", IMAGE, grid(3, 70, 80, 2), 0, 0, False)
    + each("grid_sampler_2d", IMAGE, grid(3, 70, 80, 2), 2, 2, True),
    "histograms": each("bucketize", X, lambda: torch.randn(999).sort().values)
    + each("unique_consecutive", integers(3, 400_003), True, True),
    "indexing": each("index", XT, [integers(613, 300_000), integers(517, 300_000)])
    + each("index_put", X, [integers(613, 900)], normal(900, 517), True)
    + each("masked_select", XT, MASK)
    + each("nonzero", MASK),
    "joining": each("cat stack", [X, XT, X], 1) + each("split", X, 100, 1),
    "logic": each("logical_and logical_xor", MASK, X)
    + each("any all", MASK, 0)
    + each("isin", integers(9000, *MATRIX), integers(9000, 3000)),
    "losses": each("mse_loss l1_loss", X, XT)
    + each("cross_entropy_loss", X, integers(517, 613), positive(517), 1, 3, 0.1)
    + each("nll_loss_backward", normal(), X, integers(517, 613), positive(517), 1, 3, positive()),
    "margin_losses": each("huber_loss smooth_l1_loss soft_margin_loss", X, XT),
    "normal": each("special_log_ndtr", XT) + each("special_erfcx", P),
    "normalization": each("native_layer_norm", X, [517], ROW, ROW, 1e-5)
    + each("rms_norm", XT, [517], ROW, 1e-6)
    + each("group_norm", IMAGE, 6, CHANNEL, CHANNEL),
    "norms": each("linalg_matrix_norm", X) + each("linalg_cond", SPD),
    "operators": each("__and__ __xor__", WIDE, transposed(WIDE)),
    "padding": each("constant_pad_nd reflection_pad2d replication_pad2d", IMAGE, [3, 1, 2, 5]),
    "patches": each("im2col", IMAGE, [3, 2], [1, 2], [1, 1], [2, 1])
    + each("col2im", normal(2, 72, 3600), [60, 60], [3, 3], [1, 1], [1, 1], [1, 1]),
    "placing": each("take", XT, integers(613 * 517, 400_003)) + each("diagonal_scatter", XT, ROW),
    "polynomials": each("special_legendre_polynomial_p special_chebyshev_polynomial_t", U, 5),
    "pooling": each("max_pool2d_with_indices avg_pool2d", IMAGE, [3, 3], [2, 2], [1, 1])
    + each("max_pool2d adaptive_avg_pool2d", channels_last(IMAGE), [7, 5]),
    "powers": each("sqrt rsqrt", P) + each("pow", P, XT) + each("pow", X, 3) + each("hypot", X, XT),
    "products": each("mm", X, transposed(normal(517, 301)))
    + each("linear", X, normal(301, 517), normal(301))
    + each("linear", normal(1, 517), normal(3001, 517))
    + each("bmm", normal(700, 9, 17), normal(700, 17, 13))
    + each("matmul", complexes(2, 150, 170), complexes(170, 130))
    + each("mm", integers(1000, 150, 170), integers(1000, 170, 130))
    + each("mv", XT, ROW)
    + each("dot", LONG, LONG),
    "ranks": each("kthvalue", permutation(400_003), 999) + each("nanmedian", LONG),
    "rearranging": each("roll", XT, [5, -9], [0, 1]) + each("repeat", X, [2, 1, 2]) + each("pixel_shuffle", IMAGE, 2),
    "recurrent": each("gru_cell", normal(300, 70), normal(300, 90), small(270, 70), small(270, 90)),
    "reductions": each("sum mean amax argmax argmin", LONG)
    + each("sum mean amin", XT, [0])
    + each("sum", IMAGE, [0, 2])
    + each("max min", X, 0),
    "reflectors": each("geqrf", SPD),
    "reordering": each("rot90", XT) + each("channel_shuffle", IMAGE, 4),
    "resampling": each("upsample_bilinear2d", IMAGE, [100, 45], True) + each("upsample_nearest2d", IMAGE, [122, 118]),
    "rounding": each("floor ceil round trunc frac", XT),
    "running": each("logcumsumexp", X, 0) + each("cummax cummin", XT, 1),
    "scaling": each("renorm", XT, 2, 0, 20)
    + each("instance_norm", IMAGE, CHANNEL, CHANNEL, None, None, True, 0.1, 1e-5, False),
    "scans": each("cumsum", LONG, 0) + each("cumsum", X, 0) + each("cumprod", U, 1) + each("diff", X),
    "scattering": each("index_add", X, 0, integers(613, 613), XT)
    + each("index_copy", X, 1, permutation(517), XT)
    + each("scatter_reduce", X, 1, integers(517, *MATRIX), XT, "amax")
    + each("masked_scatter", X, MASK, LONG),
    "signal": each("stft", LONG, 256, 64, 256, positive(256), center=True, return_complex=True),
    "softmax": each("softmax log_softmax _safe_softmax", X, 1) + each("softmax", X, 0) + each("logsumexp", LONG, [0]),
    "solvers": each("linalg_solve", SPD, normal(3, 150, 90)) + each("linalg_inv linalg_slogdet", SPD),
    "sorting": each("sort", LONG, stable=True)
    + each("sort", integers(999, 400_003), stable=True, descending=True)
    + each("sort", X, stable=True, dim=0)
    + each("topk", permutation(400_003), 500)
    + each("median", LONG),
    "spacing": each("arange", 400_003) + each("linspace", -3, 5, 400_003),
    "special": each("erf erfc erfinv", U) + each("lgamma digamma", P),
    "stacking": each("hstack dstack block_diag", [X, XT]),
    "statistics": each("var std var_mean", X, [0]) + each("var linalg_vector_norm", LONG),
    "strided": each("slice_scatter", X, normal(613, 259), 1, 0, 517, 2) + each("select_scatter", XT, ROW, 0, 7),
    "summaries": each("aminmax", XT, dim=0) + each("cov corrcoef", X),
    "thresholds": each("selu celu softshrink hardshrink", XT) + each("prelu", IMAGE, CHANNEL),
    "triangular": each("cholesky_solve", normal(3, 150, 90), factor(SPD)) + each("cholesky_inverse", factor(SPD)),
    "trigonometry": each("sin cos atan sinh cosh tanh asinh", XT)
    + each("tan asin acos atanh", U)
    + each("atan2", X, XT),
    "view_copies": each("t_copy diagonal_copy", XT) + each("unfold_copy", LONG, 0, 5, 3),
    "views": each("flip", XT, [0, 1]) + each("reshape", XT, [517, 613]) + each("unfold", LONG, 0, 5, 3),
}
OWN_TESTS = {"fourier", "int4", "random", "slopes"}  # PyTorch has no op that gives the same values


@pytest.fixture(scope="module")
def vm():
    with tenon.VM(threads=2) as vm:
        yield vm


def mapped(f, values):
    return torch.utils._pytree.tree_map(f, values)


def widened(value):
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
    return value.to(wider.get(value.dtype, value.dtype)) if isinstance(value, torch.Tensor) else value


def assert_agrees(result, exact):
    """To within 2e-5 of the element or of the typical one, where float32 itself rounds by 6e-8."""
    result = result.torch()
    assert widened(result).dtype == widened(exact).dtype
    tolerance = 2e-5 if result.dtype in (torch.float32, torch.complex64) else 0
    typical = float(exact.abs().mean()) if tolerance else 0
    torch.testing.assert_close(result.to(exact.dtype), exact, rtol=tolerance, atol=tolerance * typical)


def test_every_family_is_here():
    files = [*(ROOT / "ops/aten").rglob("*.lua"), *(ROOT / "ops/prims").glob("*.lua")]
    assert {path.stem for path in files} == FAMILIES.keys() | OWN_TESTS


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [pytest.param(*case, id=f"{family}-{case[0]}") for family, cases in FAMILIES.items() for case in cases],
)
def test_an_op_agrees_with_pytorch(vm, name, args, kwargs):
    torch.manual_seed(0)
    args = mapped(lambda value: value() if callable(value) else value, args)
    results = torch.utils._pytree.tree_leaves(getattr(vm.ops.aten, name)(*args, **kwargs))
    exact = torch.utils._pytree.tree_leaves(getattr(torch.ops.aten, name)(*mapped(widened, args), **kwargs))
    for pair in zip(results, exact, strict=True):
        assert_agrees(*pair)


def test_int4_products_agree_with_the_dequantised_weights(vm):
    torch.manual_seed(0)
    codes, scales = torch.randint(16, (512, 1024), dtype=torch.uint8), torch.randn(1024 // 64, 512, 2)
    scale, zero = scales.double().repeat_interleave(64, 0).unbind(-1)
    packed = codes[:, ::2] << 4 | codes[:, 1::2]
    for x in torch.randn(1, 1024), torch.randn(70, 1024):
        result = vm.ops.et_vk.linear_weight_int4(x, packed, 64, scales, 8)
        assert_agrees(result, x.double() @ ((codes.t() - 8.0) * scale + zero))


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_random_numbers_are_spread_as_pytorchs_are(vm, name):
    """Two samples of this size from one distribution are this far apart less than once in 10^8 times."""
    torch.manual_seed(0)
    vm.run("tn.manual_seed(0)")
    own, theirs = (
        getattr(vm.ops.aten, name)([400_000]).torch().sort().values,
        getattr(torch, name)(400_000).sort().values,
    )
    assert (torch.searchsorted(theirs, own) - torch.arange(400_000)).abs().max() < 0.007 * 400_000
