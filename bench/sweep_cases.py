"""The arguments of the sweep: ops of every family, and the layouts and dtypes in which some are timed again."""

from collections.abc import Callable
from typing import Any

import torch

randn = torch.randn


def indices(stop: int, *shape: int) -> torch.Tensor:
    return torch.randint(0, stop, shape)


def matrix(k: int) -> torch.Tensor:
    return randn(256 * k, 1024)


def rows(k: int) -> torch.Tensor:
    return randn(32 * k, 1024)


def images(k: int) -> torch.Tensor:
    return randn(k, 32, 56, 56)


def photos(k: int) -> torch.Tensor:
    return indices(256, k, 480, 640, 3).byte().permute(0, 3, 1, 2)


def definite(k: int) -> torch.Tensor:
    a = randn(8 * k, 64, 64)
    return a @ a.mT + 64 * torch.eye(64)


# By op: its arguments for a job k times the realistic one.
CASES: dict[str, Callable[[int], list[Any]]] = {
    "add": lambda k: [matrix(k), matrix(k)],
    "exp": lambda k: [matrix(k)],
    "gelu": lambda k: [matrix(k)],
    "silu": lambda k: [matrix(k)],
    "sin": lambda k: [matrix(k)],
    "pow": lambda k: [matrix(k).abs(), matrix(k).clamp(0, 2)],
    "erfinv": lambda k: [matrix(k).tanh() * 0.99],
    "lgamma": lambda k: [matrix(k).abs() + 0.1],
    "remainder": lambda k: [matrix(k), 0.37],
    "softplus": lambda k: [matrix(k)],
    "where": lambda k: [matrix(k) > 0, matrix(k), matrix(k)],
    "isclose": lambda k: [matrix(k).round(), matrix(k).round()],
    "bitwise_xor": lambda k: [indices(99, 256 * k, 1024), indices(99, 1024)],
    "sum": lambda k: [matrix(k), [1]],
    "mean": lambda k: [images(k), [2, 3]],
    "var": lambda k: [matrix(k), [0]],
    "logsumexp": lambda k: [matrix(k), [1]],
    "linalg_vector_norm": lambda k: [matrix(k)],
    "argmax": lambda k: [matrix(k), 1],
    "any": lambda k: [matrix(k) > 3, 1],
    "cumsum": lambda k: [matrix(k), 1],
    "cat": lambda k: [[matrix(k), matrix(k)], 1],
    "flip": lambda k: [matrix(k), [1]],
    "repeat": lambda k: [matrix(k), [2, 2]],
    "roll": lambda k: [matrix(k), [5], [1]],
    "tril": lambda k: [randn(k, 512, 512)],
    "embedding": lambda k: [randn(8000, 256), indices(8000, 1024 * k)],
    "gather": lambda k: [matrix(k), 1, indices(1024, 256 * k, 1024)],
    "index": lambda k: [matrix(k), [indices(256 * k, 100000 * k), indices(1024, 100000 * k)]],
    "scatter_add": lambda k: [matrix(k), 1, indices(1024, 256 * k, 1024), matrix(k)],
    "index_add": lambda k: [matrix(k), 0, indices(256 * k, 256 * k), matrix(k)],
    "masked_select": lambda k: [matrix(k), matrix(k) > 0],
    "nonzero": lambda k: [matrix(k) > 1],
    "bincount": lambda k: [indices(1000, 262144 * k)],
    "sort": lambda k: [randn(262144 * k)],
    "topk": lambda k: [randn(8 * k, 32000), 40],
    "median": lambda k: [matrix(k), 1],
    "searchsorted": lambda k: [randn(10000).sort()[0], randn(100000 * k)],
    "_unique2": lambda k: [indices(5000, 262144 * k)],
    "linspace": lambda k: [0, 1, 262144 * k],
    "full": lambda k: [[256 * k, 1024], 2.5],
    "randn": lambda k: [[256 * k, 1024]],
    "randperm": lambda k: [100000 * k],
    "dropout": lambda k: [matrix(k), 0.1, True],
    "multinomial": lambda k: [randn(8 * k, 32000).softmax(1), 1],
    "conv1d": lambda k: [randn(k, 64, 2000), randn(64, 64, 5)],
    "conv2d": lambda k: [images(k), randn(64, 32, 3, 3), None, [1, 1], [1, 1]],
    "conv2d, depthwise": lambda k: [images(k), randn(32, 1, 3, 3), None, [1, 1], [1, 1], [1, 1], 32],
    "conv3d": lambda k: [randn(k, 16, 16, 24, 24), randn(16, 16, 3, 3, 3)],
    "conv_transpose2d": lambda k: [images(k), randn(32, 16, 4, 4), None, [2, 2], [1, 1]],
    "convolution_backward": lambda k: [
        *(images(k), images(k), randn(32, 32, 3, 3), [32], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3)
    ],
    "max_pool2d": lambda k: [images(k), [3, 3], [2, 2], [1, 1]],
    "avg_pool2d": lambda k: [images(k), [2, 2]],
    "adaptive_avg_pool2d": lambda k: [images(k), [5, 5]],
    "constant_pad_nd": lambda k: [images(k), [2, 2, 2, 2]],
    "reflection_pad2d": lambda k: [images(k), [2, 2, 2, 2]],
    "col2im": lambda k: [randn(k, 288, 2916), [56, 56], [3, 3], [1, 1], [0, 0], [1, 1]],
    "upsample_bilinear2d": lambda k: [images(k), [112, 112], False, None],
    "upsample_nearest2d": lambda k: [images(k), [112, 112], None],
    "upsample_bilinear2d, uint8": lambda k: [photos(k), [224, 224], False, None],
    "upsample_bilinear2d, uint8 enlarged": lambda k: [photos(k), [720, 960], False, None],
    "upsample_nearest2d, uint8": lambda k: [photos(k), [224, 224], None],
    "_upsample_bilinear2d_aa, uint8": lambda k: [photos(k), [224, 224], False, None],
    "grid_sampler_2d": lambda k: [images(k), randn(k, 56, 56, 2).tanh(), 0, 0, False],
    "softmax": lambda k: [matrix(k), 1],
    "layer_norm": lambda k: [matrix(k), [1024], randn(1024), randn(1024)],
    "log_softmax": lambda k: [images(k), 1],
    "group_norm": lambda k: [images(k), 8, randn(32), randn(32)],
    "batch_norm": lambda k: [images(2 * k), randn(32), randn(32), None, None, True, 0.1, 1e-5, False],
    "scaled_dot_product_attention": lambda k: [randn(1, 4, round(512 * k**0.5), 64) for _ in range(3)],
    "cross_entropy_loss": lambda k: [matrix(k), indices(1024, 256 * k)],
    "mse_loss": lambda k: [matrix(k), matrix(k)],
    "binary_cross_entropy_with_logits": lambda k: [matrix(k), matrix(k).sigmoid()],
    "linear": lambda k: [randn(64 * k, 768), randn(768, 768), randn(768)],
    "einsum": lambda k: ["bij,bkj->bik", [randn(8 * k, 128, 64), randn(8 * k, 128, 64)]],
    "_cdist_forward": lambda k: [randn(200 * k, 64), randn(500, 64), 1.0, None],
    "fft_rfft": lambda k: [matrix(k)],
    "fft_fft, prime length": lambda k: [randn(10007 if k == 1 else 100003, dtype=torch.complex64)],
    "fft_fft": lambda k: [randn(128 * k, 1024, dtype=torch.complex64)],
    "fft_fft, short rows": lambda k: [randn(6554 * k, 16, dtype=torch.complex64)],
    "fft_fft, rows of 1009": lambda k: [randn(100 * k, 1009, dtype=torch.complex64)],
    "fft_fft2": lambda k: [randn(k, 256, 256, dtype=torch.complex64)],
    "linalg_solve": lambda k: [definite(k), randn(8 * k, 64, 8)],
    "linalg_cholesky": lambda k: [definite(k)],
    "linalg_eigvalsh": lambda k: [definite(k)],
    "linalg_svdvals": lambda k: [definite(k)],
}

SPECIAL_FUNCTIONS = ["i1", "i0e", "bessel_j0", "bessel_y1", "modified_bessel_k0", "airy_ai", "erfcx", "log_ndtr"]

# The ops that are written in Lua alone, but for what they ask of LAPACK.
LUA_CASES: dict[str, Callable[[int], list[Any]]] = {
    **{f"special_{name}": lambda k: [matrix(k).abs() * 4] for name in SPECIAL_FUNCTIONS},
    "special_ndtri": lambda k: [torch.rand(256 * k, 1024) * 0.98 + 0.01],
    "special_zeta": lambda k: [rows(k).abs() + 2, rows(k).abs() + 1],
    "igamma": lambda k: [rows(k).abs() * 9 + 0.1, rows(k).abs() * 9],
    "special_chebyshev_polynomial_t": lambda k: [matrix(k).tanh(), indices(10, 1024).float()],
    "special_legendre_polynomial_p": lambda k: [matrix(k).tanh(), indices(10, 1024).float()],
    "fmax": lambda k: [matrix(k), matrix(k)],
    "nextafter": lambda k: [matrix(k), matrix(k)],
    "frexp": lambda k: [matrix(k)],
    "signbit": lambda k: [matrix(k)],
    "sinc": lambda k: [matrix(k)],
    "xlogy": lambda k: [matrix(k), matrix(k).abs() + 0.1],
    "prelu": lambda k: [images(k), randn(32)],
    "cummax": lambda k: [matrix(k), 1],
    "logcumsumexp": lambda k: [matrix(k), 1],
    "kthvalue": lambda k: [matrix(k), 100],
    "mode": lambda k: [indices(50, 256 * k, 1024)],
    "nanmedian": lambda k: [matrix(k).log(), 1],
    "nansum": lambda k: [matrix(k).log(), [1]],
    "quantile": lambda k: [matrix(k), 0.3, 1],
    "histc": lambda k: [matrix(k), 64, -4, 4],
    "histogram": lambda k: [matrix(k), torch.linspace(-3, 3, 50)],
    "unique_consecutive": lambda k: [indices(2, 262144 * k)],
    "hash_tensor": lambda k: [indices(1 << 20, 256 * k, 1024), [1]],
    "nonzero_static": lambda k: [matrix(k) > 1, {"size": 40000 * k}],
    "take": lambda k: [matrix(k), indices(262144 * k, 100000 * k)],
    "put": lambda k: [matrix(k), indices(262144 * k, 100000 * k), randn(100000 * k), True],
    "index_reduce": lambda k: [matrix(k), 0, indices(256 * k, 256 * k), matrix(k), "amax"],
    "segment_reduce": lambda k: [matrix(k), "sum", {"lengths": torch.full((32 * k,), 8)}],
    "adaptive_max_pool2d": lambda k: [images(k), [9, 9]],
    "fractional_max_pool2d": lambda k: [images(k), [2, 2], [36, 36], torch.rand(k, 32, 2)],
    "grid_sampler_3d": lambda k: [randn(k, 8, 16, 24, 24), randn(k, 16, 24, 24, 3).tanh(), 0, 0, False],
    "_upsample_bilinear2d_aa": lambda k: [images(k), [24, 24], False, None],
    "_upsample_inter_area2d": lambda k: [images(k), [24, 24], None],
    "_upsample_nearest_exact2d": lambda k: [images(k), [84, 84], None],
    "upsample_trilinear3d": lambda k: [randn(k, 8, 16, 24, 24), [24, 36, 36], False, None],
    "instance_norm": lambda k: [images(k), randn(32), randn(32), None, None, True, 0.1, 1e-5, False],
    "huber_loss": lambda k: [matrix(k), matrix(k)],
    "ctc_loss": lambda k: [
        randn(150, 8 * k, 30).log_softmax(2),
        indices(29, 8 * k, 30) + 1,
        [150] * 8 * k,
        [30] * 8 * k,
    ],
    "stft": lambda k: [randn(4 * k, 16000), 400, 160, 400, torch.hann_window(400), True, "reflect", False, True, True],
    "istft": lambda k: [randn(4 * k, 201, 101, dtype=torch.complex64), 400, 160, 400, torch.hann_window(400)],
    "addbmm": lambda k: [randn(128, 128), randn(8 * k, 128, 64), randn(8 * k, 64, 128)],
    "linalg_lu": lambda k: [definite(k)],
    "linalg_lu_solve": lambda k: [*torch.linalg.lu_factor(definite(k)), randn(8 * k, 64, 8)],
    "linalg_inv_ex": lambda k: [definite(k)],
    "linalg_ldl_factor": lambda k: [definite(k)],
    "cholesky_solve": lambda k: [randn(8 * k, 64, 8), torch.linalg.cholesky(definite(k))],
    "cholesky_inverse": lambda k: [torch.linalg.cholesky(definite(k))],
    "geqrf": lambda k: [definite(k)],
    "linalg_householder_product": lambda k: [*torch.geqrf(definite(k))],
    "ormqr": lambda k: [*torch.geqrf(definite(k)), randn(8 * k, 64, 64)],
    "linalg_eigvals": lambda k: [randn(8 * k, 64, 64)],
    "linalg_pinv": lambda k: [randn(8 * k, 64, 48)],
    "linalg_matrix_exp": lambda k: [randn(8 * k, 64, 64) / 8],
    "linalg_matrix_sqrth": lambda k: [definite(k)],
}

# Their values are random, or come in no fixed order, or are positions among ties.
UNCOMPARED = {"randn", "randperm", "dropout", "multinomial", "linalg_eigvals", "mode"}


# By name: what is done to each float tensor, and to the arguments of which ops.
FORMS: dict[str, tuple[Callable[[torch.Tensor], torch.Tensor], list[str]]] = {
    "channels-last": (
        lambda x: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x,
        [
            *("mean", "conv2d", "conv2d, depthwise", "conv_transpose2d", "max_pool2d", "avg_pool2d"),
            *("adaptive_avg_pool2d", "constant_pad_nd", "reflection_pad2d", "upsample_bilinear2d"),
            *("upsample_nearest2d", "log_softmax", "group_norm", "batch_norm"),
        ],
    ),
    "transposed": (
        lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
        ["add", "sum", "var", "argmax", "cumsum", "cat", "gather", "softmax", "layer_norm", "linear"],
    ),
    "stride 2": (lambda x: x.repeat_interleave(2, -1)[..., ::2], ["add", "exp", "sum", "cat", "softmax"]),
    "bfloat16": (
        torch.Tensor.bfloat16,
        ["add", "gelu", "sum", "softmax", "layer_norm", "max_pool2d", "linear", "scaled_dot_product_attention"],
    ),
    "float16": (torch.Tensor.half, ["add", "silu", "sum", "var", "softmax", "layer_norm", "upsample_bilinear2d"]),
}

# The ops whose backward pass is timed too, for the gradient of their first argument.
DIFFERENTIATED = [
    *("gelu", "silu", "softplus", "var", "logsumexp", "cumsum", "embedding", "gather", "index", "max_pool2d"),
    *("avg_pool2d", "adaptive_avg_pool2d", "reflection_pad2d", "upsample_bilinear2d", "upsample_nearest2d"),
    *("grid_sampler_2d", "softmax", "log_softmax", "layer_norm", "group_norm", "batch_norm"),
    *("scaled_dot_product_attention", "cross_entropy_loss", "mse_loss", "linear"),
]
