"""A signal's exception ends a search that would otherwise take many minutes."""

import _thread
import signal
import threading
import time

import pytest
import torch

import torchops
from text.spelling import LETTERS, Bigrams

ENDLESS = 10**7


class SlowModel(Bigrams):
    def score(self, state, word):
        time.sleep(0.01)
        return super().score(state, word)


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
def test_ctrl_c(search):
    """The timer needs the GIL. The calling thread is done first, and must go on watching."""
    logits, threads = torch.randn(1, 2, 29).expand(ENDLESS, -1, -1), torch.get_num_threads()
    timer = threading.Timer(0.1, _thread.interrupt_main)
    torch.set_num_threads(2)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            search(logits, [1, ENDLESS])
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
        torch.set_num_threads(threads)
    assert torchops.ctc_beam_search(torch.eye(3) * 9).lengths == 2
