"""Turns the bodies of a native_op into C++, runs them, and traces errors back to their lines."""

import ctypes
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchops.tools import _native_build
from torchops.tools._call_site import Site, find_text
from torchops.tools._native_declaration import C_TYPES, Array, Binding, axis_names

_ERRORS = {1: ValueError, 2: IndexError, 3: RuntimeError}  # Status in native_op.h
_MESSAGE_SIZE = 1024  # kMessageSize
_PLACE = re.compile(r"<(support|forward|backward)>:(\d+)(?::\d+)?(.*)")
_BUILD_NOISE = re.compile(
    r"^(Error building|\[\d+/\d+\]|FAILED:|ninja:|.* -MMD ).*\n?", re.MULTILINE
)


class Pass(NamedTuple):
    """A body with its arrays. Those it writes start as zeros, as does a missing gradient."""

    name: str
    reads: list[Array]
    writes: list[Array]
    body: str | None


class Program:
    def __init__(
        self, op: str, passes: Sequence[Pass], support: str, check_bounds: bool, site: Site
    ) -> None:
        self.op, self.site = op, site
        self._texts = {"support": support} | {p.name: p.body or "" for p in passes}
        self._source = "\n".join(
            [
                f"#define TORCHOPS_CHECK_BOUNDS {int(check_bounds)}",
                '#include "native_op.h"',
                "using torchops::require, torchops::View;",
                f'#line 1 "<support>"\n{support}\n',
                *(_source_of(p) for p in passes if p.body is not None),
            ]
        )
        self._libraries: dict[torch.dtype, ctypes.CDLL] = {}

    def fake(self, which: Pass, *tensors: Tensor | None) -> list[Tensor]:
        binding = Binding(self.op, which.reads, tensors)
        given = [tensor for tensor in tensors if tensor is not None]
        like = next((tensor for tensor in given if not tensor.is_cpu), given[0])
        return [like.new_empty(binding.shape(a), dtype=a.dtype(binding.real)) for a in which.writes]

    def run(self, which: Pass, *tensors: Tensor | None) -> list[Tensor]:
        if which.body is None:
            raise NotImplementedError(
                f"torchops.{self.op} has no backward body, so it cannot be differentiated"
            )
        binding = Binding(self.op, which.reads, tensors)

        def zeros(array: Array) -> Tensor:
            return torch.zeros(binding.shape(array), dtype=array.dtype(binding.real), device="cpu")

        pairs = zip(which.reads, tensors, strict=True)
        results = [zeros(array) for array in which.writes]
        buffers = [zeros(a) if t is None else t.contiguous() for a, t in pairs] + results
        sizes = [*binding.axes.values(), *(size for buffer in buffers for size in buffer.shape)]
        message = ctypes.create_string_buffer(_MESSAGE_SIZE)
        status = getattr(self._library(binding.real), f"torchops_{which.name}")(
            (ctypes.c_void_p * len(buffers))(*map(Tensor.data_ptr, buffers)),
            (ctypes.c_int64 * len(sizes))(*sizes),
            message,
        )
        if status:
            text = self._in_users_terms(message.value.decode(errors="replace"))
            raise _ERRORS[status](f"torchops.{self.op}: {text}")
        return results

    def _library(self, real: torch.dtype) -> ctypes.CDLL:
        if real not in self._libraries:
            alias = f"using real = {'double' if real == torch.float64 else 'float'};\n"
            try:
                self._libraries[real] = _native_build.load(alias + self._source)
            except _native_build.MissingToolError as lack:
                raise RuntimeError(f"torchops.{self.op} needs {lack}") from None
            except RuntimeError as error:
                log = self._in_users_terms(_BUILD_NOISE.sub("", str(error)) or str(error))
                raise RuntimeError(
                    f"torchops.{self.op}, defined at {self.site}, does not compile:\n{log}"
                ) from None
        return self._libraries[real]

    def _in_users_terms(self, message: str) -> str:
        """The C++ counts lines from the start of each body, so that moving a definition does not
        recompile it. This turns them into lines of the Python file, and quotes them."""

        def translate(match: re.Match[str]) -> str:
            text = self._texts[match[1]]
            lines = text.rstrip().split("\n")
            index = min(int(match[2]), len(lines)) - 1
            start = find_text(text, self.site)
            place = Site(start.file, start.line + index) if start else Site(match[1], index + 1)
            return f"{place}{match[3]}\n    {lines[index].strip()}"

        return _PLACE.sub(translate, message)


def _source_of(which: Pass) -> str:
    """The body as a function of its axes and arrays, and a C entry point that unpacks those."""
    axes = axis_names(which.reads)
    parameters = [f"const int64_t {axis}" for axis in axes]
    arguments = [f"sizes[{index}]" for index in range(len(axes))]
    first_size = len(axes)
    for index, array in enumerate(which.reads + which.writes):
        element = "const " * (index < len(which.reads)) + C_TYPES[array.type]
        if array.shape:
            parameters.append(f"const View<{element}, {len(array.shape)}> {array.name}")
            arguments.append(f'{{"{array.name}", data[{index}], sizes + {first_size}}}')
        else:
            parameters.append(f"{element}& {array.name}")
            arguments.append(f"*static_cast<{element}*>(data[{index}])")
        first_size += len(array.shape)
    return f"""
#line 1 "<declarations>"
static void {which.name}_body({", ".join(parameters)});
TORCHOPS_EXPORT
int torchops_{which.name}(void* const* data, const int64_t* sizes, char* message) {{
  return torchops::guarded(message, [&] {{ {which.name}_body({", ".join(arguments)}); }});
}}
static void {which.name}_body({", ".join(parameters)}) {{
#line 1 "<{which.name}>"
{which.body}
}}"""
