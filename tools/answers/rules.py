"""Which cases are left out: those where PyTorch's answer is inexact or unspecified, or Tenon's differs on purpose."""

from collections.abc import Callable

import torch
from torch import Tensor

from answers.calls import Answer, Call, answer_to, is_inexact, tensors_in

# A quarter of what spec/ops/answers_spec.lua allows. A float64 answer need only survive being computed in float32.
AGREEMENT = {torch.bfloat16: 5e-3, torch.float16: 1e-3, torch.float32: 5e-6, torch.float64: 1e-3}
OTHER_PRECISION = {torch.float64: torch.float32, torch.complex128: torch.complex64, torch.complex64: torch.complex128}

ONLY_FLOATS = {"_histogramdd_bin_edges", "affine_grid_generator", "local_response_norm", "logcumsumexp"}


def real_dtype(x: Tensor) -> torch.dtype:
    return x.dtype.to_real() if x.is_complex() else x.dtype


def agree(x: Tensor, other: Tensor) -> bool:
    if x.shape != other.shape or x.numel() == 0:
        return True
    if not is_inexact(x):
        return bool((x == other).all())
    tolerance, wide = (
        AGREEMENT[real_dtype(x)],
        torch.complex128 if x.is_complex() or other.is_complex() else torch.float64,
    )
    typical = max(float(x.to(wide).abs().nan_to_num(0, 0).mean()), 1e-3)
    return torch.allclose(x.to(wide), other.to(wide), tolerance, tolerance * typical, equal_nan=True)


def depends_on_rounding(call: Call, answer: Answer) -> bool:
    """The answer changes with the precision: it is ill-conditioned, on a jump, or inexact in PyTorch."""
    if call.name == "view.dtype":
        return False
    other = answer_to(
        call.mapped(lambda x: x.to(OTHER_PRECISION.get(x.dtype, torch.float64)) if is_inexact(x) else x), False
    )
    return other is not None and not all(map(agree, tensors_in(answer.results), tensors_in(other.results)))


def needs_another_dtype(call: Call, answer: Answer) -> bool:
    """Tenon has no complex32."""
    return any(x.dtype == torch.complex32 for x in tensors_in(answer.results))


def wraps_a_number(call: Call, answer: Answer) -> bool:
    """PyTorch wraps a number that an integer dtype cannot hold. Tenon goes by its true value, saturates or refuses."""
    dtype = call.argument("dtype") or (call.tensors[0].dtype if call.tensors else torch.float32)
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return False
    names = ["other", "value", "fill_value", "min", "max"] + (["start", "end"] if call.op_name == "linspace" else [])
    numbers = [
        float(x) if isinstance(x, Tensor) and call.op_name == "linspace" else x for x in map(call.argument, names)
    ]
    return any(
        isinstance(n, int | float) and not torch.iinfo(dtype).min <= n <= torch.iinfo(dtype).max for n in numbers
    )


def is_one_of_many(call: Call, answer: Answer) -> bool:
    """Other answers are just as right: the order of ties, or a basis for a null space."""
    if call.op_name == "topk":
        ordered = call.tensors[0].sort(call.argument("dim")).values
        has_ties = ordered.ndim > 0 and bool((ordered.diff(dim=call.argument("dim")) == 0).any())
        return has_ties or not call.argument("sorted")
    is_full = call.op_name == "linalg_svd" and call.argument("full_matrices")
    return is_full and abs(call.tensors[0].size(-1) - call.tensors[0].size(-2)) > 1


def misses_a_pole(call: Call, answer: Answer) -> bool:
    """At its poles and at infinity, PyTorch's polygamma gives large finite values or NaN."""
    if call.op_name != "polygamma":
        return False
    x = call.tensors[0].double()
    return bool((x.isinf() | ((x <= 0) & (x == x.round()))).any())


def misses_a_limit(call: Call, answer: Answer) -> bool:
    """At infinity, PyTorch's special functions give NaN for their limits. At whole numbers, some miss their zeros."""
    if call.op_name in ("sinc", "special_chebyshev_polynomial_t") and not is_inexact(call.tensors[0]):
        return True
    is_special = call.op_name.startswith("special_") or call.op_name == "i0"
    return is_special and any(x.isinf().any() for x in call.tensors) and bool(answer.results[0].isnan().sum() > 1)


def has_short_weights(call: Call, answer: Answer) -> bool:
    """PyTorch follows OpenCV, which weighs areas in float32 or in fixed point."""
    return call.op_name == "_upsample_inter_area2d" and call.tensors[0].dtype in (torch.float64, torch.uint8)


def is_refused(call: Call, answer: Answer) -> bool:
    """Tenon takes only real floats here."""
    return call.op_name in ONLY_FLOATS and not call.tensors[0].is_floating_point()


def truncates_a_range(call: Call, answer: Answer) -> bool:
    """Releases of PyTorch disagree on a range of integers with fractional bounds."""
    has_fractions = any(isinstance(bound, float) for bound in call.args)
    return call.op_name == "arange" and has_fractions and not is_inexact(answer.results[0])


def is_accident(call: Call, answer: Answer) -> bool:
    """PyTorch happens to accept an argument that has no meaning there, or one that it has deprecated."""
    dtype = call.tensors[0].dtype if call.tensors else None
    if call.op_name.endswith("margin_loss") and call.tensors[0].is_complex():
        return True
    if call.op_name == "cov":  # the result takes the dtype of the weights
        return call.argument("aweights") is not None and call.argument("aweights").dtype != dtype
    if call.op_name == "signbit":  # the notation has no sign for NaN
        return bool(call.tensors[0].isnan().any())
    if "backward" in call.op_name or call.op_name.endswith("_loss"):
        return not is_inexact(call.tensors[0]) or call.argument("input_dtype") not in (None, dtype)
    if call.name == "repeat_interleave.Tensor":
        return dtype not in (torch.int32, torch.int64)
    if call.op_name == "batch_norm":
        return call.tensors[0].ndim < 2
    return call.op_name == "where" and dtype != torch.bool


RULES: list[Callable[[Call, Answer], bool]] = [
    needs_another_dtype,
    wraps_a_number,
    is_one_of_many,
    misses_a_pole,
    misses_a_limit,
    has_short_weights,
    is_refused,
    truncates_a_range,
    is_accident,
    depends_on_rounding,
]


def is_left_out(call: Call, answer: Answer) -> bool:
    return any(rule(call, answer) for rule in RULES)


def has_exact_gradients(call: Call) -> bool:
    """Whether PyTorch's gradients are the derivatives of what the op computes."""
    if "backward" in call.op_name:  # it takes saved statistics for functions of the input, and ignores some scales
        return False
    if call.op_name.startswith(
        "linalg_cholesky"
    ):  # it gives one to the imaginary parts of the diagonal, which are not read
        return not call.tensors[0].is_complex()
    if call.op_name.endswith("ctc_loss"):  # it adds a term that only a log_softmax before the loss takes away again
        return False
    if call.op_name == "as_strided_scatter":  # it gives one to the elements that are replaced, and none to the others
        return False
    if call.op_name == "max_unpool2d":  # it gives one to an element that a later one overwrites
        return bool((call.tensors[1].flatten(-2).sort().values.diff() != 0).all())
    if call.op_name in ("cholesky_solve", "cholesky_inverse"):  # it gives one to the triangle that is not read
        return False
    if call.op_name == "linalg_svd":  # it gives none to the vectors that only full_matrices adds
        return not call.argument("full_matrices") or call.tensors[0].size(-1) == call.tensors[0].size(-2)
    if call.op_name.startswith("index_copy"):  # it gives one to a slice that a later one overwrites
        return bool(call.argument("index").unique().numel() == call.argument("index").numel())
    return call.op_name != "hardsigmoid"  # its slope is a float32
