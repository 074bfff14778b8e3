"""Checks and conversions of the scores that the decoder is given."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_lengths, check_tensor
from torchops.text._checks import OP, PREFIX, warn
from torchops.text.vocabulary import Vocabulary

Method = TypeVar("Method", bound=Callable[..., Any])
PADDING = -100  # as Hugging Face's trainer pads
_FIRST_PROCESS = os.getpid()


def _check_classes(name: str, scores: Tensor, vocabulary: Vocabulary) -> None:
    classes, tokens = scores.shape[-1], len(vocabulary.tokens)
    if vocabulary.fewest_classes <= classes <= tokens:
        return
    found = f"{name} of shape {tuple(scores.shape)} has {classes} classes"
    if classes == vocabulary.blank:
        raise ValueError(
            f"{PREFIX} the blank is taken to be class {classes}, but {found}. Pass blank: the "
            "class that stands for no token"
        )
    raise ValueError(
        f"{PREFIX} the vocabulary has {tokens} tokens, but {found}. Each class needs one token, "
        "the blank too"
    )


def as_scores(name: str, scores: Any, vocabulary: Vocabulary) -> Tensor:
    """On the CPU, in float32, with contiguous classes."""
    if not isinstance(scores, Tensor) and hasattr(scores, "__array__"):
        scores = torch.tensor(scores.__array__(), device="cpu")
    check_tensor(OP, name, scores)
    if not scores.is_floating_point():
        raise ValueError(f"{PREFIX} {name} must be floating-point scores, got {scores.dtype}")
    if scores.dim() not in (2, 3):
        raise ValueError(
            f"{PREFIX} {name} must have shape (T, C), or that with a batch axis, "
            f"got {tuple(scores.shape)}"
        )
    _check_classes(name, scores, vocabulary)
    scores = scores.detach().to("cpu", torch.float32).resolve_neg()
    scores = scores if scores.stride(-1) == 1 else scores.contiguous()
    if scores.numel() and not scores.data_ptr():
        raise TypeError(f"{PREFIX} {name} must hold data, got a {type(scores).__name__} without")
    return scores


def as_batch(
    log_probs: Any, input_lengths: Discrete | None, batch_first: bool, vocabulary: Vocabulary
) -> tuple[Tensor, list[int], bool]:
    """(B, T, C) scores, their lengths, and whether they came with a batch axis."""
    given = as_scores("log_probs", log_probs, vocabulary)
    batched = given.dim() == 3
    scores = given[None] if not batched else given if batch_first else given.transpose(0, 1)
    batch, frames, _ = scores.shape
    wanted = as_lengths(OP, "input_lengths", input_lengths)
    lengths = [frames] * batch if wanted is None else wanted.tolist()
    if len(lengths) != batch:
        fix = "(T, B, C), leave out" if batch_first else "(B, T, C), pass"
        raise ValueError(
            f"{PREFIX} input_lengths has {len(lengths)} sequences, but log_probs of shape "
            f"{tuple(given.shape)} has {batch}"
            + (f". If it is {fix} batch_first=True" if batched and len(lengths) == frames else "")
        )
    for b, length in enumerate(lengths):
        if not (0 <= length <= frames and length == int(length)):
            raise ValueError(
                f"{PREFIX} input_lengths[{b}] must be a whole number from 0 to {frames}, "
                f"got {length}"
            )
    lengths = list(map(int, lengths))
    if frames == 1 < batch and not batch_first and wanted is None:
        warn(
            f"log_probs of shape {tuple(given.shape)} is read as {batch} sequences of one frame. "
            "If it is (B, T, C), pass batch_first=True"
        )
    if wanted is None:
        lengths = unpadded_lengths(scores)
    if any(lengths):
        longest = lengths.index(max(lengths))
        warn_of_probabilities("log_probs", scores[longest, : lengths[longest]])
    return scores, lengths, batched


def unpadded_lengths(scores: Tensor) -> list[int]:
    """Of (B, T, C) scores, whose last frames may be all -100."""
    batch, frames, _ = scores.shape
    if not frames or PADDING not in scores[:, -1, 0].tolist():
        return [frames] * batch
    is_real = (scores != PADDING).any(2)
    return (is_real * torch.arange(1, frames + 1, device="cpu")).amax(1).tolist()


def are_probabilities(frames: Tensor) -> bool:
    return all(
        float(rows.min()) >= 0 and float((rows.sum(-1) - 1).abs().max()) < 0.02
        for rows in (frames[0], frames)
    )


def warn_of_probabilities(name: str, frames: Tensor) -> None:
    if are_probabilities(frames):
        warn(f"{name} looks like probabilities. Pass logits, or the probabilities' log")


def safe_after_fork(method: Method) -> Method:
    """In a forked child, PyTorch's threads are gone, and OpenMP would wait for them for ever."""

    @wraps(method)
    def on_one_thread(*args: Any, **kwargs: Any) -> Any:
        if os.getpid() == _FIRST_PROCESS or (threads := torch.get_num_threads()) == 1:
            return method(*args, **kwargs)
        torch.set_num_threads(1)
        try:
            return method(*args, **kwargs)
        finally:
            torch.set_num_threads(threads)

    return cast(Method, on_one_thread)
