"""Parses the declarations of a native_op, such as ``"real[T, 2 * H]"``, and checks tensors
against them."""

import ast
import functools
import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._arguments import check_tensor

C_TYPES = {
    "real": "real",
    "float32": "float",
    "float64": "double",
    "int8": "int8_t",
    "int16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "uint8": "uint8_t",
    "bool": "bool",
}
_DECLARATION = re.compile(r"\s*(disconnected\s+)?(\w+)\s*(?:\[(.*)\])?\s*")
_FUNCTIONS = {"min": torch.sym_min, "max": torch.sym_max}
_OPERATORS = ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod
_RESERVED = {
    *("real", "require", *_FUNCTIONS),
    # The C++ keywords that someone might take for a name.
    *("bool", "case", "char", "const", "default", "delete", "double", "float", "int", "long"),
    *("new", "operator", "register", "short", "signed", "static", "switch", "template", "union"),
}

Shape = tuple[int, ...]


class Array(NamedTuple):
    name: str
    type: str  # a key of C_TYPES
    shape: tuple[str, ...]  # an expression per axis
    connected: bool  # whether it has a gradient
    optional: bool = False  # whether None may stand for zeros

    def dtype(self, real: torch.dtype) -> torch.dtype:
        return real if self.type == "real" else getattr(torch, self.type)

    def gradient(self) -> "Array":
        return self._replace(name=f"grad_{self.name}", optional=True)


def parse(op: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> list[list[Array]]:
    """The inputs and the outputs as arrays."""
    for name, given in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(given, Mapping) or not all(isinstance(v, str) for v in given.values()):
            raise TypeError(f"torchops.{op}: {name} must map names to strings, got {given!r}")
        if not given:
            raise ValueError(f"torchops.{op}: {name} must not be empty")
    reads, writes = ([_parse_array(op, *item) for item in g.items()] for g in (inputs, outputs))
    arrays, axes = reads + writes, axis_names(reads)
    for array in arrays:
        for size in array.shape:
            if not _is_size(ast.parse(size, mode="eval").body, axes):
                raise ValueError(
                    f"torchops.{op}: the sizes of {array.name} must be made of integers, "
                    f"+ - * // % min max and the inputs' axes {axes}, got {size!r}"
                )
    names = [a.name for a in arrays] + [a.gradient().name for a in arrays if a.connected] + axes
    for name in names:
        if not is_name(name) or name in _RESERVED:
            raise ValueError(f"torchops.{op}: {name!r} cannot name an array or an axis")
        if names.count(name) > 1:
            raise ValueError(f"torchops.{op}: {name!r} names two things")
    if any(a.type == "real" for a in writes) and all(a.type != "real" for a in reads):
        raise ValueError(f"torchops.{op}: a real output needs a real input to take its dtype from")
    return [reads, writes]


def is_name(name: object) -> bool:
    valid = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    return bool(valid) and not keyword.iskeyword(str(name))


def axis_names(arrays: Sequence[Array]) -> list[str]:
    return list(dict.fromkeys(size for a in arrays for size in a.shape if size.isidentifier()))


def _parse_array(op: str, name: str, text: str) -> Array:
    match = _DECLARATION.fullmatch(text)
    try:
        sizes: Any = match and ast.parse(f"[{match[3] or ''}]", mode="eval").body
    except SyntaxError:
        sizes = None
    if not match or match[2] not in C_TYPES or not isinstance(sizes, ast.List):
        raise ValueError(
            f"torchops.{op}: {name} must be declared like 'real[T, B]' or 'disconnected real[B]', "
            f"with one of the types {', '.join(C_TYPES)}, got {text!r}"
        )
    connected = not match[1] and match[2].startswith(("real", "float"))
    return Array(name, match[2], tuple(map(ast.unparse, sizes.elts)), connected)


def _is_size(node: ast.expr, axes: Sequence[str]) -> bool:
    match node:
        case ast.Name(id=name):
            return name in axes
        case ast.Constant(value=value):
            return type(value) is int
        case ast.BinOp(left=left, op=operator, right=right) if isinstance(operator, _OPERATORS):
            return _is_size(left, axes) and _is_size(right, axes)
        case ast.Call(func=ast.Name(id="min" | "max"), args=[left, right], keywords=[]):
            return _is_size(left, axes) and _is_size(right, axes)
    return False


@functools.cache
def _compiled(shape: tuple[str, ...]) -> Any:
    return compile(f"({''.join(size + ',' for size in shape)})", "<shape>", "eval")


class Binding:
    """The dtype of `real` and the size of each axis in one call, whose tensors it checks. Sizes
    may be symbolic."""

    def __init__(self, op: str, arrays: Sequence[Array], tensors: Sequence[Tensor | None]) -> None:
        self.op = op
        pairs = zip(arrays, tensors, strict=True)
        given: list[Any] = [(a, t) for a, t in pairs if t is not None or not a.optional]
        for array, tensor in given:
            check_tensor(op, array.name, tensor)
        first = next((tensor.dtype for array, tensor in given if array.type == "real"), None)
        self.real = torch.float64 if first == torch.float64 else torch.float32
        self.axes: dict[str, int] = {}
        for array, tensor in given:
            self._check_kind(array, tensor)
            for size, value in zip(array.shape, tensor.shape, strict=True):
                if size.isidentifier():
                    self.axes.setdefault(size, value)
        for array, tensor in given:
            if tensor.shape != (shape := self.shape(array)):
                raise ValueError(f"{self._must(array)} = {list(shape)}, got {list(tensor.shape)}")

    def shape(self, array: Array) -> Shape:
        try:
            shape: Shape = eval(_compiled(array.shape), dict(_FUNCTIONS), self.axes)
            if all(size >= 0 for size in shape):
                return shape
        except ZeroDivisionError:
            pass
        raise ValueError(f"{self._must(array)}, which is impossible with {self.axes}")

    def _must(self, array: Array) -> str:
        return f"torchops.{self.op}: {array.name} must have shape [{', '.join(array.shape)}]"

    def _check_kind(self, array: Array, tensor: Tensor) -> None:
        dtype = array.dtype(self.real)
        if tensor.dtype != dtype:
            raise TypeError(f"torchops.{self.op}: {array.name} must be {dtype}, got {tensor.dtype}")
        check_placement(self.op, array.name, tensor)
        if tensor.dim() != len(array.shape):
            raise ValueError(f"{self._must(array)}, got {list(tensor.shape)}")


def check_placement(op: str, name: str, tensor: Tensor) -> None:
    if tensor.device.type not in ("cpu", "meta") or tensor.layout != torch.strided:
        raise ValueError(
            f"torchops.{op}: {name} must be a dense tensor on the CPU, "
            f"got {tensor.layout} on {tensor.device}"
        )
