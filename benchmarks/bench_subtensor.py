"""Take, inc and set with float indices, against index_select, index_add and index_copy."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, Overhead, Scaling, TinyCalls, with_gradients
from torchops.reference import subtensor as reference


def _problem(rows: int, width: int, count: int, crowded: float) -> tuple[Tensor, Tensor]:
    """A table, and float indices of which the share `crowded` hits one row."""
    indices = torch.randint(rows, (count,)).masked_fill(torch.rand(count) < crowded, rows // 3)
    return torch.randn(rows, width, requires_grad=True), indices.float()


def take(rows: int, width: int, count: int) -> Case:
    x, indices = _problem(rows, width, count, 0)
    return Case(
        ours=with_gradients(lambda: torchops.advanced_subtensor(x, indices), [x]),
        peers={"index_select": with_gradients(lambda: x.index_select(0, indices.long()), [x])},
        bytes=4 * (width * (rows + 3 * count) + 2 * count),
    )


def update(name: str, peer: str, rows: int, width: int, count: int, crowded: float = 0) -> Case:
    x, indices = _problem(rows, width, count, crowded)
    values = torch.randn(count, width, requires_grad=True)

    def case(function: Callable[[], Tensor]) -> Callable[[], object]:
        return with_gradients(function, [x, values])

    return Case(
        ours=case(lambda: getattr(torchops, name)(x, values, indices)),
        peers={peer: case(lambda: getattr(x, peer)(0, indices.long(), values))},
        # index_copy keeps any one of a repeated index's values, and gives them all a gradient.
        exact=case(lambda: getattr(reference, name)(x.double(), values.double(), indices).float()),
        bytes=4 * (width * (2 * rows + 3 * count) + 2 * count),
    )


def work(rows: int, width: int, count: int) -> float:
    return width * (rows + 3 * count) + 2 * count


def tiny_take() -> TinyCalls:
    x, indices = torch.randn(5, 3), torch.tensor([4.0, 0.0])
    return (
        lambda: torchops.advanced_subtensor(x, indices),
        lambda: x.index_select(0, indices.long()),
        [x],
    )


def tiny_update(ours: Callable[..., Tensor], peer: Callable[..., Tensor]) -> TinyCalls:
    x, values, indices = torch.randn(5, 3), torch.randn(2, 3), torch.tensor([4.0, 0.0])
    return lambda: ours(x, values, indices), lambda: peer(x, 0, indices.long(), values), [x]


ROWS = [(100000, 64, 200000), (50000, 512, 8192), (1000, 16, 1000000), (1000000, 1, 1000000)]
CROWDED = [(100000, 64, 200000, 0.99), (1000000, 1, 1000000, 0.99)]
TENFOLD = [((rows, width, count // 2), (rows, width, 5 * count)) for rows, width, count in ROWS]
HEADER = "rows, width, indices, share on one row"
inc = partial(update, "advanced_inc_subtensor", "index_add")
overwrite = partial(update, "advanced_set_subtensor", "index_copy")
SUITES = [
    Comparison("Take against index_select", "rows, width, indices", take, ROWS, gate=2),
    Comparison("Inc against index_add", HEADER, inc, [*ROWS, *CROWDED], gate=1),
    Comparison("Set against index_copy", HEADER, overwrite, [*ROWS, *CROWDED], gate=1),
    Scaling("Take at ten times the indices", take, TENFOLD, work),
    Overhead(
        "Subtensors of a tiny input",
        {
            "advanced_subtensor": tiny_take,
            "advanced_inc_subtensor": partial(
                tiny_update, torchops.advanced_inc_subtensor, torch.index_add
            ),
            "advanced_set_subtensor": partial(
                tiny_update, torchops.advanced_set_subtensor, torch.index_copy
            ),
        },
    ),
]
