"""Which calls the takeover is for: all of the process, or those of one thread's block.

A block also covers the backward pass of what it recorded, whenever that runs, and with it the
second pass of a checkpoint. Autograd numbers a thread's nodes in order, so the number of the
running node tells in which block it was made.
"""

import threading
from bisect import bisect_left, bisect_right

import torch

from torchops._wiring.private import next_node_number, running_node_number
from torchops.ops.conv3d.arguments import Algorithm

_MOST_MARKS = 1 << 16

everywhere = False


class _Thread(threading.local):
    def __init__(self) -> None:
        # The open blocks, each with the node that was running when it opened.
        self.blocks: list[tuple[int | None, Algorithm]] = []
        # The nodes from starts[i] on were made under algorithms[i], or with None in no block.
        self.starts: list[int] = []
        self.algorithms: list[Algorithm | None] = []

    def mark(self, start: int, algorithm: Algorithm | None) -> None:
        end = bisect_left(self.starts, start)
        self.starts[end:], self.algorithms[end:] = [start], [algorithm]
        if end > _MOST_MARKS:
            del self.starts[: end // 2], self.algorithms[: end // 2]

    def mark_innermost_block(self) -> None:
        self.mark(next_node_number(), self.blocks[-1][1] if self.blocks else None)


_thread = _Thread()


def open_block(algorithm: Algorithm) -> None:
    _thread.blocks.append((running_node_number(), algorithm))
    _thread.mark_innermost_block()


def close_block() -> None:
    _thread.blocks.pop()
    _thread.mark_innermost_block()


def algorithm() -> Algorithm | None:
    """For a convolution that is called now. None if stock calls are to be left alone."""
    if _thread.starts:
        node, blocks = running_node_number(), _thread.blocks
        if blocks and blocks[-1][0] == node:
            return blocks[-1][1]
        if node is not None:
            place = bisect_right(_thread.starts, node)
            inherited = _thread.algorithms[place - 1] if place else None
            if torch.is_grad_enabled():  # the call's own node, just made, goes the same way
                _thread.mark(next_node_number() - 1, inherited)
                _thread.mark_innermost_block()
            if inherited:
                return inherited
    return "auto" if everywhere else None
