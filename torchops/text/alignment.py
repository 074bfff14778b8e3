"""Word times for a known transcript, on `ctc_align`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchops.ops.align import ctc_align
from torchops.ops.ctc import ctc_loss
from torchops.text._checks import PREFIX
from torchops.text._language import Language
from torchops.text.speller import Spelled, Speller
from torchops.text.transcript import Word

# Labels besides the classes. ANY takes each frame's best score, less a little, so that it yields
# the frames that the blank or a neighbour explains as well. EDGE is a delimiter at either end.
BLANK, ANY, EDGE = -1, -2, -3
_YIELD = 1e-3
# Frames added at either end, so that an EDGE or an ANY there may take no real one.
_MARGIN = 2


class Alignment(NamedTuple):
    log_prob: float  # CTC's
    words: list[Word]
    gaps: list[str]  # before each word
    spelled: list[tuple[str, str, int]]  # each word with a token: as typed, as spelled, its tokens
    classes: list[int]


class Aligner:
    """For one recording's (T, C) scores."""

    def __init__(self, language: Language, scores: Tensor) -> None:
        self.vocabulary, self.log_probs = language.vocabulary, scores.log_softmax(1)
        if self.log_probs.isnan().any():
            raise ValueError(f"{PREFIX} log_probs has a frame with NaN or inf, or with only -inf")
        self.speller = Speller(language, self.log_probs)
        self.tokens = self.vocabulary.tokens[: scores.shape[1]]
        self.delimiters = self.vocabulary.delimiters

    def align(self, text: str) -> Alignment:
        log_probs = self.log_probs
        listed, gaps = self.speller.words(text)
        typed, (labels, ranges) = [own.word for own in listed], self._labels(listed, gaps)
        columns = {label: k for k, label in enumerate(dict.fromkeys([BLANK, *labels]))}
        emissions = self._emissions(columns)
        targets = torch.tensor(
            [columns[label] for label in labels], dtype=torch.int64, device="cpu"
        )
        path, score, spans = ctc_align(emissions, targets, normalize=False)
        if not score.isfinite():
            raise ValueError(
                f"{PREFIX} a text of {len(typed)} words, which begins {' '.join(typed[:5])!r}, "
                f"does not fit the {len(log_probs)} frames of log_probs"
            )
        if ANY not in columns:  # whose paths overlap, so that their sum is no probability
            score = -ctc_loss(emissions, targets, reduction="sum", normalize=False)

        on_path = emissions.gather(1, path[:, None])[_MARGIN:-_MARGIN, 0].tolist()
        runs = (spans - _MARGIN).clamp(0, len(log_probs)).tolist()
        best = log_probs.argmax(1).tolist() if ANY in columns else []
        spoken = [bool(self.tokens[c].text) for c in best]
        words = []
        for word, own in zip(typed, ranges, strict=True):
            frames: list[int] = []
            for k in own:
                run = range(*runs[k])
                if labels[k] == ANY:  # without the delimiters and the silence at its ends
                    frames += [t for t in run if spoken[t]] or run
                elif labels[k] not in self.delimiters:
                    frames += run
            if not frames:
                words.append(Word(word, runs[own[0]][0], runs[own[0]][0], 0.0))
                continue
            confidence = math.exp(min(math.fsum(on_path[t] for t in frames) / len(frames), 0))
            words.append(Word(word, frames[0], frames[-1] + 1, confidence))

        spelled = []
        for word, own in zip(typed, ranges, strict=True):
            if heard := [labels[k] for k in own if labels[k] >= 0 and self.tokens[labels[k]].text]:
                spelled.append((word, self.speller.language.spelling_of(heard), len(heard)))
        classes = [label for label in labels if label >= 0]
        return Alignment(min(float(score), 0.0), words, gaps, spelled, classes)

    def _labels(self, typed: list[Spelled], gaps: list[str]) -> tuple[list[int], list[range]]:
        """The labels to pass through, and which are each word's."""
        marked = self.vocabulary.pieces_mark_words
        labels: list[int] = []
        ranges = []
        for word, gap in zip(typed, gaps, strict=True):
            own = [ANY if c is None else c for c in word.classes]
            # Beside letters, ANY takes the delimiter's frames, so it needs none of its own.
            is_parted = gap and labels and (labels[-1] == ANY) == (own[0] == ANY)
            labels += self.delimiters[:1] if is_parted and not marked else []
            ranges.append(range(len(labels), len(labels) + len(own)))
            labels += own
        if self.delimiters and labels[:1] != [ANY]:
            labels.insert(0, EDGE)
            ranges = [range(own.start + 1, own.stop + 1) for own in ranges]
        if self.delimiters and typed and labels[-1] != ANY:
            labels.append(EDGE)
        return labels, ranges

    def _emissions(self, columns: dict[int, int]) -> Tensor:
        """(T + margins, labels). The inner frame of a margin has only the blank."""
        log_probs = self.log_probs
        blanks = [c for c, token in enumerate(self.tokens) if token.is_silent]
        emissions = log_probs.new_full((len(log_probs) + 2 * _MARGIN, len(columns)), -math.inf)
        real = emissions[_MARGIN:-_MARGIN]
        real.copy_(log_probs[:, [max(label, 0) for label in columns]])
        for label, k in columns.items():
            if label == ANY:
                real[:, k] = log_probs.amax(1) - _YIELD
            elif label == BLANK:
                real[:, k] = log_probs[:, blanks].logsumexp(1)
            elif label == EDGE or label in self.delimiters:
                real[:, k] = log_probs[:, self.delimiters].logsumexp(1)
            if label in (ANY, EDGE):
                emissions[[0, -1], k] = -1.0 if label == ANY else 0.0
        emissions[:_MARGIN, 0] = emissions[-_MARGIN:, 0] = 0
        return emissions
