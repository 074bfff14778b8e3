"""The decoder's arguments, from a Hugging Face tokenizer, processor or folder."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torchops.text._checks import PREFIX
from torchops.text.files import read_json, read_vocabulary
from torchops.text.tokens import in_class_order

Arguments = tuple[list[str], dict[str, Any]]
_MODEL_SUFFIXES = ".arpa", ".gz", ".bz2", ".xz", ".bin", ".binary", ".klm"  # natively read first


def _arguments(
    classes: Mapping[str, int],
    blank: int | None,
    delimiter: str | None,
    special: Collection[str],
    lowers: bool,
    settings: dict[str, Any],
) -> Arguments:
    if delimiter in classes:
        settings = {"word_delimiter": delimiter} | settings
    silent = set(special) - {settings.get("word_delimiter", " ")}
    recase = str.lower if lowers else str
    names = ["" if name in silent else recase(name) for name in in_class_order(classes)]
    return names, {"blank": blank} | settings


def of_tokenizer(source: Any, settings: dict[str, Any]) -> Arguments:
    tokenizer = getattr(source, "tokenizer", source)
    if not hasattr(tokenizer, "get_vocab"):
        raise TypeError(f"{PREFIX} tokenizer must be a Hugging Face one, got {tokenizer!r}")
    blank = getattr(tokenizer, "pad_token_id", None)
    if settings.get("blank", blank) is None:
        raise ValueError(f"{PREFIX} the tokenizer has no padding token, so pass blank")
    if (model := getattr(source, "language_model", None)) and "language_model" not in settings:
        if not hasattr(model, "_kenlm_model"):
            raise TypeError(f"{PREFIX} cannot use the processor's {model!r}. Pass language_model")
        own = {
            "language_model": model._kenlm_model,
            "lm_weight": model.alpha,
            "word_bonus": model.beta,
        }
        settings = own | settings
    return _arguments(
        tokenizer.get_vocab(),
        blank,
        str(getattr(tokenizer, "word_delimiter_token", None)),
        list(map(str, getattr(tokenizer, "all_special_tokens", ()))),
        getattr(tokenizer, "do_lower_case", False),
        settings,
    )


def _optional(file: Path) -> dict[str, Any]:
    return read_json(file) if file.exists() else {}


def _language_model(folder: Path) -> dict[str, Any]:
    """As pyctcdecode saves it."""
    files = [file for suffix in _MODEL_SUFFIXES for file in sorted(folder.glob(f"*{suffix}"))]
    if not files:
        raise FileNotFoundError(
            f"{PREFIX} {folder} has no ARPA or KenLM file. To do without, pass language_model=None"
        )
    weights, names = _optional(folder / "attrs.json"), {"alpha": "lm_weight", "beta": "word_bonus"}
    settings = {ours: weights[theirs] for theirs, ours in names.items() if theirs in weights}
    return settings | {"language_model": files[0].absolute()}


def of_folder(path: str | os.PathLike[str], settings: dict[str, Any]) -> Arguments:
    folder = Path(path)
    files = [file for name in ("vocab.json", "tokenizer.json") if (file := folder / name).exists()]
    if not files:
        raise FileNotFoundError(
            f"{PREFIX} {folder} is no folder with a vocab.json or a tokenizer.json. For a model on "
            "the Hub, pass the folder that huggingface_hub.snapshot_download returns"
        )
    config = _optional(folder / "special_tokens_map.json") | _optional(
        folder / "tokenizer_config.json"
    )
    of_language = read_json(files[0]).get(config.get("target_lang"))
    classes = of_language if isinstance(of_language, dict) else read_vocabulary(files[0])
    added = {own["content"]: int(c) for c, own in config.get("added_tokens_decoder", {}).items()}
    for name, c in (_optional(folder / "added_tokens.json") | added).items():
        if name not in classes and c not in classes.values():
            classes[name] = c

    def token(role: str, default: str) -> Any:
        given = config.get(f"{role}_token", default)
        return given["content"] if isinstance(given, dict) else given

    roles = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}
    special = [token(role, default) for role, default in roles.items()]
    if "language_model" not in settings and (folder / "language_model").is_dir():
        settings = _language_model(folder / "language_model") | settings
    blank = classes.get(special[0], _optional(folder / "config.json").get("pad_token_id"))
    delimiter = token("word_delimiter", "|") if files[0].name == "vocab.json" else None
    return _arguments(
        classes, blank, delimiter, special, config.get("do_lower_case", False), settings
    )
