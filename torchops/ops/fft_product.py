"""Complex matrix products, one per frequency."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import check_tensor
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction, primals
from torchops._wiring.private import check_value, run_kernel


def _axes(tensor: Tensor, matrices_first: bool) -> tuple[Sequence[int], Sequence[int]]:
    """The sizes of the matrices, and of the frequencies."""
    shape = tensor.shape if tensor.is_complex() else tensor.shape[:-1]
    return (shape[:2], shape[2:]) if matrices_first else (shape[-2:], shape[:-2])


def _transposed(tensor: Tensor, matrices_first: bool) -> Tensor:
    rows = 0 if matrices_first else -2 if tensor.is_complex() else -3
    return tensor.transpose(rows, rows + 1)


def _parts(tensor: Tensor, conjugate: bool, matrices_first: bool) -> tuple[Tensor, Tensor]:
    """The real and the imaginary one, in float32 at least and with the matrices last."""
    pairs = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    pairs = pairs.movedim((0, 1), (-3, -2)) if matrices_first else pairs
    real, imaginary = pairs.to(torch.promote_types(pairs.dtype, torch.float32)).unbind(-1)
    return real, -imaginary if conjugate else imaginary


def bilinear_tangent(
    function: Callable[[Tensor, Tensor], Tensor],
    a: Tensor,
    b: Tensor,
    moved_a: Tensor | None,
    moved_b: Tensor | None,
) -> Tensor:
    """The product rule for `function` at (a, b). A missing tangent is zero."""
    if moved_b is None:
        return function(torch.zeros_like(a) if moved_a is None else moved_a, b)
    if moved_a is None:
        return function(a, moved_b)
    return function(moved_a, b) + function(a, moved_b)


class FFTProduct(NativeFunction):
    """The Function of `torchops.fft_product` and, with `matrices_first`, of `spectral_product`.

    ``apply(a, b, conjugate_a, conjugate_b, matrices_first, frequencies)`` returns the product,
    summed or repeated to the shape `frequencies` unless that is None. With that and the conjugation
    flags, its derivatives are the op itself. `a` and `b` get gradients; the options get None.
    """

    op = "fft_product"
    tensor_count, differentiable = 2, (0, 1)

    @classmethod
    def apply(
        cls,
        a: Tensor,
        b: Tensor,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
        matrices_first: bool = False,
        frequencies: Sequence[int] | None = None,
    ) -> Tensor:
        options = conjugate_a, conjugate_b, matrices_first, frequencies
        if matrices_first:
            return _of_spectra(cls.run, a, b, *options)
        check_tensor(cls.op, "a", a)
        check_tensor(cls.op, "b", b)
        return cls.run(a, b, *options)

    @staticmethod
    def forward(
        a: Tensor,
        b: Tensor,
        conjugate_a: bool,
        conjugate_b: bool,
        matrices_first: bool,
        frequencies: Sequence[int] | None,
    ) -> Tensor:
        args = a, b, conjugate_a, conjugate_b, matrices_first, frequencies
        return run_kernel(ops.fft_product.default, args)

    @staticmethod
    def fake(a: Tensor, b: Tensor, *options: Any) -> Tensor:
        _, _, first, frequencies = options
        pair = () if a.is_complex() else (2,)
        (left, of_a), (right, of_b) = _axes(a, first), _axes(b, first)

        def message() -> str:
            op = "spectral_product" if first else "fft_product"
            return f"torchops.{op}: cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}"

        check_value(a.dtype == b.dtype and len(left) == len(right) == 2, message)
        check_value(not first or len(of_a) == len(of_b), message)
        check_value(left[1] == right[0], message)
        for tensor in (a, b) if pair else ():
            check_value(tensor.is_floating_point() and tensor.shape[-1] == 2, message)
        if frequencies is None:
            frequencies = torch.broadcast_shapes(of_a, of_b)
        matrix = left[0], right[1]
        return a.new_empty(((*matrix, *frequencies) if first else (*frequencies, *matrix)) + pair)

    @staticmethod
    def lowering(a: Tensor, b: Tensor, *options: Any) -> Tensor:
        """In real numbers: few runtimes have a complex matrix product."""
        conjugate_a, conjugate_b, first, frequencies = options
        (x, y), (u, v) = _parts(a, conjugate_a, first), _parts(b, conjugate_b, first)
        result = torch.stack([x @ u - y @ v, x @ v + y @ u], -1)
        if frequencies is not None:
            shape = *frequencies, *result.shape[-3:]
            result = result.expand(torch.broadcast_shapes(shape, result.shape)).sum_to_size(shape)
        result = (result.movedim((-3, -2), (0, 1)) if first else result).contiguous()
        return (
            torch.view_as_complex(result.to(a.dtype.to_real()))
            if a.is_complex()
            else result.to(a.dtype)
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        # grad b^H and a^H grad, each conjugated once more if its operand was.
        (a, b), (conjugate_a, conjugate_b, first, _) = ctx.saved_tensors, ctx.options
        alike = conjugate_a == conjugate_b
        grad_a = grad_b = None
        if grad is not None and ctx.needs_input_grad[0]:
            shape = list(_axes(a, first)[1])
            grad_a = _product(grad, _transposed(b, first), conjugate_a, alike, first, shape)
        if grad is not None and ctx.needs_input_grad[1]:
            shape = list(_axes(b, first)[1])
            grad_b = _product(_transposed(a, first), grad, alike, conjugate_b, first, shape)
        return grad_a, grad_b, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, moved_a: Tensor | None, moved_b: Tensor | None, *_: Any) -> Tensor:  # type: ignore[override]
        a, b = primals(ctx)
        return bilinear_tangent(lambda x, y: _product(x, y, *ctx.options), a, b, moved_a, moved_b)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Tensor, int]:
        # The batch becomes the outermost frequency axis.
        a, b, conjugate_a, conjugate_b, first, frequencies = args
        outermost = 2 if first else 0
        a, b = (
            tensor.unsqueeze(outermost) if dim is None else tensor.movedim(dim, outermost)
            for tensor, dim in ((a, in_dims[0]), (b, in_dims[1]))
        )
        ranks = [len(_axes(tensor, first)[1]) - 1 for tensor in (a, b)]
        rank = max(*ranks, len(frequencies or ()))
        if not first:
            a, b = (
                t[(slice(None), *[None] * (rank - n))] for t, n in zip((a, b), ranks, strict=True)
            )
        missing = 0 if frequencies is None else rank - len(frequencies)
        if frequencies is not None:
            frequencies = [info.batch_size, *[1] * missing, *frequencies]
        result = ops.fft_product.default(a, b, conjugate_a, conjugate_b, first, frequencies)
        return result.flatten(outermost, outermost + missing), outermost


def _fold_lazy_conjugates(
    a: Tensor, b: Tensor, conjugate_a: bool, conjugate_b: bool, *rest: Any
) -> Tensor:
    """Runs in place of PyTorch's fallback, which would copy an operand that has ``is_conj()``."""
    flags = conjugate_a != a.is_conj(), conjugate_b != b.is_conj()
    a, b = (tensor.conj() if tensor.is_conj() else tensor for tensor in (a, b))
    return ops.fft_product.default(a, b, *flags, *rest)


_product = wire(FFTProduct)
_library = torch.library.Library("torchops", "IMPL")
_library.impl("fft_product", _fold_lazy_conjugates, "Conjugate")


def _of_spectra(
    product: Callable[..., Tensor], input: Tensor, weight: Tensor, *options: Any
) -> Tensor:
    """With a filter per channel, the channels are more frequencies, of 1 x 1 matrices."""
    check_tensor("spectral_product", "input", input)
    check_tensor("spectral_product", "weight", weight)
    if weight.ndim != input.ndim - 1:
        return product(input, weight, *options)
    is_paired = not input.is_complex()
    sizes = list(zip(input.shape[1:], weight.shape, strict=True))
    if is_paired and sizes[-1:] != [(2, 2)]:
        return product(input, weight, *options)  # which says what is wrong
    broadcasts = all(given == own or given == 1 or own == 1 for given, own in sizes[1:])
    if len(sizes) <= is_paired or sizes[0][0] != sizes[0][1] or not broadcasts:
        raise ValueError(
            f"torchops.spectral_product: for input of shape {tuple(input.shape)}, weight must have "
            f"shape (Cin, Cout, *freq) or (Cin, *freq), got {tuple(weight.shape)}"
        )
    *flags, frequencies = options
    frequencies = None if frequencies is None else [input.shape[1], *frequencies]
    # By `view`, since the ONNX exporter has no `unsqueeze` for complex tensors.
    rows, filters = (
        input.view(input.shape[0], 1, *input.shape[1:]),
        weight.view(1, 1, *weight.shape),
    )
    result = product(rows, filters, *flags, frequencies)
    return result.view(result.shape[0], *result.shape[2:])


def fft_product(a: Tensor, b: Tensor) -> Tensor:
    """One complex matrix product per frequency: ``torch.matmul`` for stacks of small matrices.

    Real tensors with a last axis of 2 (real, imaginary) work too, and come back in that form.

    Args:
        a: (..., m, k), of any strides.
        b: (..., k, n), of the same dtype. The leading axes broadcast.

    Returns:
        (..., m, n), contiguous.
    """
    if not type(a) is type(b) is Tensor:
        check_tensor("fft_product", "a", a)
        check_tensor("fft_product", "b", b)
    return _product(a, b, False, False, False, None)


def spectral_product(input: Tensor, weight: Tensor) -> Tensor:
    """Mixes the channels of a spectrum at each frequency: ``einsum("bi...,io...->bo...")``.

    Real tensors with a last axis of 2 (real, imaginary) work too, and come back in that form.

    Args:
        input: (B, Cin, *freq), of any strides: a slice of a spectrum is read where it lies.
        weight: (Cin, Cout, *freq), of the same dtype. Frequency axes of size 1 broadcast. A weight
            of (Cin, *freq) is a filter for each channel, and mixes none.

    Returns:
        (B, Cout, *freq), contiguous.
    """
    return _of_spectra(_product, input, weight, False, False, True, None)
