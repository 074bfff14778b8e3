"""ARPA files for the tests, and the definition of their scores."""

import math
import random
from pathlib import Path

# Most unigrams have no back-off weight.
ARPA = (Path(__file__).parents[1] / "data" / "bigrams.arpa").read_text("utf-8")
MARKERS = {"<unk>": -5.0, "<s>": -99.0, "</s>": -1.0}


def as_text(table):
    """`table` goes from n-grams, as strings, to a log-probability or that and a back-off weight."""
    orders = {}
    for words, values in (MARKERS | table).items():
        log_prob, *backoff = values if isinstance(values, tuple) else [values]
        orders.setdefault(words.count(" ") + 1, []).append(
            "\t".join(map(str, [log_prob, words, *backoff]))
        )
    lines = ["\\data\\", *(f"ngram {n}={len(own)}" for n, own in sorted(orders.items()))]
    for n, own in sorted(orders.items()):
        lines += ["", f"\\{n}-grams:", *own]
    return "\n".join([*lines, "", "\\end\\", ""])


def write(folder, content, name="model.arpa"):
    content = as_text(content) if isinstance(content, dict) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def random_table(seed, order, words, leaves_out=""):
    """It may leave out the "suffixes" of its n-grams, as pruning does, or their "contexts" too."""
    chance, grams = random.Random(seed), set()
    for _ in range(150):
        own = chance.choices(words, k=chance.randint(2, order))
        own[:1] = ["<s>"] if chance.random() < 0.2 else own[:1]
        own[-1:] = ["</s>"] if chance.random() < 0.2 else own[-1:]
        for begin in range(1 if leaves_out else len(own)):
            ends = [len(own)] if leaves_out == "contexts" else range(begin + 1, len(own) + 1)
            grams |= {" ".join(own[begin:end]) for end in ends}
    grams |= {*words, "<s>", *(" ".join(words[:1] * n) for n in range(1, order + 1))}
    table = {}
    for gram in sorted(grams, key=lambda gram: random.Random(gram).random()):
        log_prob, backoff = round(chance.uniform(-4, -0.1), 5), round(chance.uniform(-1, 0.1), 5)
        has_backoff = gram.count(" ") + 1 < order and chance.random() < 0.7
        table[gram] = (log_prob, backoff) if has_backoff else log_prob
    return table


def sentence_log_prob(table, words):
    table = {k: v if isinstance(v, tuple) else (v, 0) for k, v in (MARKERS | table).items()}

    def log10(gram):
        if (whole := " ".join(gram)) in table:
            return table[whole][0]
        return table.get(" ".join(gram[:-1]), (0, 0))[1] + log10(gram[1:])

    sentence = ["<s>", *(word if word in table else "<unk>" for word in words), "</s>"]
    return math.log(10) * sum(log10(sentence[: end + 1]) for end in range(1, len(sentence)))
