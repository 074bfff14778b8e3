"""Vocabularies and lists of words, from files as people save them."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchops.text._checks import PREFIX
from torchops.text.tokens import is_special, names_a_blank

_NUMBERED = re.compile(r"(.*?)(?:[ \t]|(?<=.)[,;:] ?)([0-9]+)[ \t]*")
_WEIGHTED = re.compile(r"(.+?)\s*[\t,;:]\s*([-+]?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)")


def read_text(path: os.PathLike[str]) -> str:
    problem = "zero bytes, as UTF-16 has"
    try:
        if "\0" not in (text := Path(path).read_text(encoding="utf-8-sig")):
            return text
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"the byte {error.object[error.start]:#x} in line {line}"
    raise ValueError(f"{PREFIX} {path} must be saved as UTF-8, but has {problem}")


def read_json(path: os.PathLike[str]) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{PREFIX} {path} is not valid JSON: {error}") from None


def read_vocabulary(path: os.PathLike[str]) -> Any:
    if Path(path).suffix.lower() != ".json":
        return _read_tokens(path)
    found = read_json(path)
    if isinstance(found, dict) and isinstance(found.get("model"), dict):  # a tokenizer.json
        pieces = found["model"].get("vocab", {})
        classes = pieces if isinstance(pieces, dict) else {p: c for c, (p, _) in enumerate(pieces)}
        return classes | {own["content"]: own["id"] for own in found.get("added_tokens", ())}
    if isinstance(found, dict) and found and all(isinstance(own, dict) for own in found.values()):
        if len(found) > 1:
            raise ValueError(
                f"{PREFIX} {path} has vocabularies for {len(found)} languages, such as "
                f"{next(iter(found))!r}. Load it, and pass the one of your model"
            )
        [found] = found.values()
    return found


def _read_tokens(path: os.PathLike[str]) -> list[str]:
    """A token a line, with or without its class."""
    lines = dict(enumerate(read_text(path).split("\n"), 1))
    filled = {number: line for number, line in lines.items() if line.strip(" \t")}
    if len(filled) > 1 and all(re.match(r'[0-9]+[,;:].|".*"', line) for line in filled.values()):
        raise ValueError(f"{PREFIX} each line of {path} must start with a token, without quotes")
    if filled and all(pairs := list(map(_NUMBERED.fullmatch, filled.values()))):
        names = {int(pair[2]): pair[1].strip(" \t") or pair[1][:1] or " " for pair in pairs if pair}
        if missing := set(range(len(pairs))) - set(names):
            raise ValueError(
                f"{PREFIX} the numbers in {path} must be its {len(pairs)} tokens' classes, from 0 "
                f"and once each, but none is {min(missing)}"
            )
        listed = [names[c] for c in range(len(names))]
        return listed[: listed.index("#0")] if "#0" in listed else listed  # k2's own marks follow

    names = {number: line.strip(" \t") for number, line in filled.items()}
    for number, name in names.items():
        if re.search(r"[ \t]|.[,;].+[,;]", name):
            raise ValueError(
                f"{PREFIX} {path}, line {number}: expected a token a line, with its class on every "
                f"line or on none, got {name[:60]!r}"
            )
    # A line of white space is the space, unless another token parts words.
    is_marked = any(re.search(r"^(\|$|▁|Ġ|##.|<space>)|.@@$", name) for name in names.values())
    spaces = [] if is_marked else [n for n, line in lines.items() if line and n not in filled]
    gaps = [n for n in range(1, max(filled, default=0)) if n not in filled and n not in spaces]
    # A wrong guess shows in the number of classes, unless a last token such as </s> may have none.
    would_show = names and not is_special(names[max(names)])
    has_blank = any(map(names_a_blank, names.values()))
    if spaces[1:] or (gaps and not has_blank) or ((gaps or spaces) and not would_show):
        raise ValueError(
            f"{PREFIX} {path}, line {(spaces[1:] or gaps or spaces)[0]}: it is unclear whether "
            "this empty line is a token. Write <blank> or <space> there, or remove it"
        )
    return [name for _, name in sorted((names | dict.fromkeys(spaces, " ")).items())]


def as_lines(name: str, entries: Any) -> list[str]:
    """Those of a file or of any iterable, without empty ones and byte order marks."""
    if isinstance(entries, os.PathLike):
        entries = read_text(entries).split("\n")
    if isinstance(entries, str | bytes) or not isinstance(entries, Iterable):
        raise TypeError(
            f"{PREFIX} {name} must be a pathlib.Path, or an iterable of strings such as a list or "
            f"an open text file, got {entries!r}"
        )
    lines = []
    for entry in entries:
        if not isinstance(entry, str):
            raise TypeError(f"{PREFIX} {name} must hold strings, got {entry!r}")
        lines.append(entry.replace("\ufeff", "").strip())
    return list(dict.fromkeys(filter(None, lines)))


def as_hotwords(hotwords: Any, bonus: float) -> Mapping[Any, Any]:
    """Each phrase, with its own weight or else `bonus`."""
    if isinstance(hotwords, Mapping):
        return {line: hotwords[key] for key in hotwords for line in as_lines("hotwords", [key])}
    if isinstance(hotwords, str):
        if hotwords.endswith(".txt") or (
            re.search(r"[./\\]", hotwords) and os.path.isfile(hotwords)
        ):
            raise TypeError(f"{PREFIX} to read the hotwords {hotwords!r}, pass a pathlib.Path")
        hotwords = [hotwords]
    lines = as_lines("hotwords", hotwords)
    if not isinstance(hotwords, os.PathLike):
        return dict.fromkeys(lines, bonus)
    lines = [own for line in lines if (own := line.rstrip(",;\t ")) and not line.startswith("# ")]
    weights, is_numbered = {}, all(re.search(r" [-+]?[0-9.]+$", line) for line in lines)
    for line in lines:
        weighted = _WEIGHTED.fullmatch(line)
        phrase, weight = (weighted[1], float(weighted[2])) if weighted else (line, bonus)
        if re.search(r"[\t,;]", phrase) or (is_numbered and lines[1:] and not weighted):
            raise ValueError(
                f"{PREFIX} {hotwords} must have one hotword a line, and after a tab, comma or "
                f"semicolon only its weight, got {line[:60]!r}"
            )
        weights[phrase] = weight
    return weights
