"""What a benchmark's results are checked against, where the peer is too inexact to be it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from torchops import _C

# Both sides end with one rounding, so they differ only where a value lies near a tie.
ROUNDED_ONCE = {"float64": 1e-10, "float32": 2e-5, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# A bfloat16 cell rounds its gates too, and some CPUs round each product's operands.
ROUNDED_PRODUCTS = 2.0**-6 if _C.has_bfloat16_vectors() else 2.0**-7


def _error(ours: Tensor, exact: Tensor) -> float:
    wide = torch.promote_types(exact.dtype, torch.float64)  # whose squares do not overflow
    ours, exact = ours.detach().to(wide), exact.detach().to(ours.device, wide)
    if torch.equal(ours, exact):
        return 0
    return float(((ours - exact).norm() / exact.norm()).nan_to_num(torch.inf, torch.inf))


def largest_error(results: Any, truth: Any) -> float:
    pairs = zip(tree_leaves(results), tree_leaves(truth), strict=True)
    return max(_error(ours, exact) for ours, exact in pairs)


def assert_close(results: Any, truth: Any, tolerance: float) -> None:
    if (error := largest_error(results, truth)) > tolerance:
        raise AssertionError(f"relative error {error:.1e} is over {tolerance:.1e}")


def _as(dtype: torch.dtype, tree: Any) -> Any:
    return tree_map_only(Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, tree)


def in_float64(module: nn.Module, dtype: torch.dtype) -> Callable[..., Any]:
    """The module on its own parameters, with only its results rounded, to `dtype`."""

    def call(*args: Any) -> Any:
        state = _as(torch.float64, dict(module.state_dict(keep_vars=True)))
        return _as(dtype, torch.func.functional_call(module, state, _as(torch.float64, args)))

    return call


def smoothed(model: nn.Module) -> nn.Module:
    """A copy without kinks. At one, a rounding error can switch a whole term of a gradient."""
    model = copy.deepcopy(model)
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, nn.ReLU | nn.LeakyReLU | nn.PReLU):
                setattr(layer, name, nn.SiLU())
            if isinstance(child, nn.MaxPool3d):
                setattr(layer, name, nn.AvgPool3d(child.kernel_size, child.stride, child.padding))
    return model
