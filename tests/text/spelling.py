"""What the tests of CTCDecoder share: scores that spell a text, and the score's definition."""

import itertools
import math
import random
from collections import defaultdict

import torch

LETTERS = ["_", " ", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]


def spoken(frames, vocabulary=LETTERS, margin=12.0):
    """A frame is a token, or a dict from tokens to their logits above the margin."""
    logits = torch.zeros(len(frames), len(vocabulary))
    for t, frame in enumerate(frames):
        for token, lead in (frame if isinstance(frame, dict) else {frame: 0}).items():
            logits[t, vocabulary.index(token)] = margin + lead
    return logits


class Bigrams:
    """Gives any word after any other an arbitrary, fixed log-probability."""

    def __init__(self):
        self.questions = []

    def start(self):
        return "<s>"

    def score(self, state, word):
        self.questions.append((state, word))
        return -random.Random(f"{state} {word}").uniform(0.1, 6), word

    def end(self, state):
        return self.score(state, "</s>")[0]


def sentence_log_prob(model, words):
    total, state = 0, model.start()
    for word in words:
        log_prob, state = model.score(state, word)
        total += log_prob
    return total + model.end(state)


def occurrences(phrases, words):
    stretches = itertools.combinations(range(len(words) + 1), 2)
    return sum(" ".join(words[begin:end]) in phrases for begin, end in stretches)


def every_text(logits, spellings):
    """{words: (log-probability, [(start, end, confidence), ...] on the likeliest path)}.

    Class 0 is the blank. A space in a class's spelling parts words.
    """
    frames = logits.double().log_softmax(1).tolist()
    paths = defaultdict(list)
    for path in itertools.product(range(len(spellings)), repeat=len(frames)):
        words = [["", []]]
        for t, c in enumerate(path):
            is_new = t == 0 or path[t - 1] != c
            if is_new and spellings[c].startswith(" "):
                words.append(["", []])
            if letters := spellings[c].strip():
                words[-1][0] += letters * is_new
                words[-1][1].append(t)
            if letters and spellings[c].endswith(" ") and path[t + 1 : t + 2] != (c,):
                words.append(["", []])
        places = [
            (own[0], own[-1] + 1, math.exp(sum(frames[t][path[t]] for t in own) / len(own)))
            for _, own in words
            if own
        ]
        log_prob = sum(frame[c] for frame, c in zip(frames, path, strict=True))
        paths[tuple(text for text, _ in words if text)].append((log_prob, places))
    return {
        words: (math.log(sum(math.exp(log_prob) for log_prob, _ in own)), max(own)[1])
        for words, own in paths.items()
    }
