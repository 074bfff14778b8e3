"""What a language model has to offer."""

from collections.abc import Hashable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class LanguageModel(Protocol):
    """Logs are natural. A state is any hashable value, and equal states must predict alike."""

    def start(self) -> Hashable:
        """The state before a sentence's first word."""

    def score(self, state: Any, word: str) -> tuple[float, Hashable]:
        """The log-probability of `word` in `state`, and the state after it."""

    def end(self, state: Any) -> float:
        """The log-probability that the sentence ends in `state`."""
