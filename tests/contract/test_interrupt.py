"""A signal's exception ends a call that would otherwise take many minutes."""

import _thread
import contextlib
import signal
import threading
import time
from functools import partial

import pytest
import torch

import torchops
from sample import threads
from text.spelling import LETTERS, Bigrams

ENDLESS = 10**7


class SlowModel(Bigrams):
    def score(self, state, word):
        time.sleep(0.01)
        return super().score(state, word)


@contextlib.contextmanager
def interrupted(handler=signal.default_int_handler, error=KeyboardInterrupt, words=None):
    """The timer needs the GIL."""
    timer = threading.Timer(0.2, _thread.interrupt_main)
    before = signal.signal(signal.SIGINT, handler)  # background jobs ignore it
    try:
        with threads(2), pytest.raises(error, match=words) as caught:  # noqa: PT012
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    assert torchops.ctc_beam_search(torch.eye(3) * 9).lengths == 2


@pytest.mark.parametrize(
    "search",
    [
        lambda x, lengths: torchops.ctc_beam_search(x[:50000], [1, 50000], beam_width=50000),
        torchops.CTCDecoder(LETTERS, beam_width=5000),
        torchops.CTCDecoder(LETTERS, language_model=SlowModel()),
        lambda x, lengths: torchops.CTCDecoder(LETTERS, beam_width=5000).stream().push(x[:, 0]),
    ],
    ids=["ctc_beam_search", "CTCDecoder", "a slow model", "stream"],
)
def test_searches(search):
    """The calling thread is done first, and must go on watching."""
    logits = torch.randn(1, 2, 29).expand(ENDLESS, -1, -1)
    with interrupted():
        search(logits, [1, ENDLESS])


def labels(count):
    return torch.randint(1, 3, (1, count))


def long_calls():
    """Each would take minutes, in little memory."""
    frames, words = torch.zeros(1, 1, 3).expand(3 * 10**6, 1, 3), 2 * 10**6
    text = [" ".join(map(str, torch.randint(3000, (words,)).tolist())) for _ in range(2)]
    weight = torch.zeros(1, 1).expand(4096, 1024)
    volume = torch.ones(1).expand(1, 1, 300, 300, 300)
    return {
        "word_errors": partial(torchops.word_errors, *text),
        "edit_distance": partial(torchops.edit_distance, labels(4 * words), labels(4 * words)),
        "ctc_align": partial(torchops.ctc_align, frames, labels(300_000)),
        "ctc_loss": partial(torchops.ctc_loss, frames, labels(300_000)),
        "limb_darkening": partial(
            torchops.limb_darkening, torch.rand(2000) / 2000, torch.rand(5 * words), 0.1
        ),
        "lstm": partial(torchops.lstm, torch.zeros(4096).expand(50_000, 1, -1), weight),
        "conv3d": partial(torchops.conv3d, volume, torch.randn(1, 1, 61, 61, 61)),
    }


def test_other_long_calls():
    for call in long_calls().values():
        with interrupted():
            call()


def test_a_handler_runs_in_the_programs_own_mode_and_raises_what_it_likes():
    def handler(*_):
        raise TimeoutError(float("1e-300") * 1e-20)

    frames, target = torch.zeros(1, 1, 3).expand(3 * 10**6, 1, 3), labels(300_000)
    with interrupted(handler, TimeoutError, "1e-320"):
        torchops.ctc_loss(frames, target)
