"""What a folder says about text, and what transformers makes of that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import LARGEST_SETTINGS, from_data, from_json, read_settings, setting
from trinet.model.text.rules import Framing, TextRules
from trinet.model.text.tokenizer import LARGEST_FILE, IdTokenizer, Tokenizer, as_bad_input, read_tokenizer
from trinet.model.text.tokenizer_classes import USUAL_NAMES, rebuilt

TOKENIZER = "tokenizer.json"
OTHER_TOKENIZERS = "tokenizer.model", "vocab.json", "tekken.json"
NOT_A_TOKENIZER = "not a tokenizer in the format of tokenizer.json"
UNSUPPORTED = "split_special_tokens", "fix_mistral_regex"


class Added(msgspec.Struct):
    """A token that is taken out of a text before the rest is merged."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    special: bool = False
    normalized: bool | None = None


class Outline(msgspec.Struct):
    """The small parts of a tokenizer.json."""

    post_processor: dict[str, Any] | None = None
    pre_tokenizer: Any = None
    decoder: Any = None


def folder_text(folder: Path, config: Mapping[str, Any], size: int, class_for: Callable[[str], str]) -> TextRules:
    """`config` is config.json with its defaults, and `size` the model's vocabulary."""
    settings, outline = _settings(folder), None
    # Only work on text needs a tokenizer, and that names the fault when it loads the file.
    with suppress(InputError):
        outline = from_json(read_text(folder / TOKENIZER, LARGEST_FILE), Outline, NOT_A_TOKENIZER)
    kind = class_for(_class_of(settings, config, outline or Outline()))
    settings = USUAL_NAMES.get(kind, {}) | settings
    if outline is None:
        start = setting(config, "bos_token_id", int, -1)
        before, after = [start] * (start >= 0 and settings.get("add_bos_token") is not False), list[int]()
    else:
        before, after = _added_round(None if kind == "GPTNeoXTokenizer" else outline.post_processor)
    unsupported = [key for key in UNSUPPORTED if settings.get(key)]
    unsupported += ["adding several tokens to each text"] * (max(len(before), len(after)) > 1)
    generation = folder / "generation_config.json"
    return TextRules(
        partial(_tokenizer, folder, kind, settings, size, unsupported),
        next(iter(before), None),
        stop_tokens(read_settings(generation) if generation.is_file() else config, size),
        chat_template(folder),
        Framing({name: added.content for name, added in _named(settings).items()}, next(iter(after), None)),
    )


def stop_tokens(settings: Mapping[str, Any], size: int) -> tuple[int, ...]:
    value = settings.get("eos_token_id")
    tokens = value if isinstance(value, list) else [] if value is None else [value]
    return tuple(token for token in setting({"eos_token_id": tokens}, "eos_token_id", list[int]) if 0 <= token < size)


def chat_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return read_text(path, LARGEST_SETTINGS)
    template = read_settings(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        defaults = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(defaults, {}).get("template")
    return template if isinstance(template, str) else None


def _settings(folder: Path) -> dict[str, Any]:
    """tokenizer_config.json. Two older files count only if it lists no added tokens."""
    settings = read_settings(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= read_settings(folder / "special_tokens_map.json")
        settings["added_tokens.json"] = read_settings(folder / "added_tokens.json")
    return settings


def _class_of(settings: Mapping[str, Any], config: Mapping[str, Any], outline: Outline) -> str:
    declared = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or "").removesuffix("Fast")
    # Some byte-level tokenizers call themselves Llama's.
    return "TokenizersBackend" if declared == "LlamaTokenizer" and "ByteLevel" in str(outline) else declared


def _added_round(processor: dict[str, Any] | None) -> tuple[list[int], list[int]]:
    """The tokens that a post-processor puts before a text, and after it."""
    import tokenizers

    mark = 2**31
    model = {"type": "WordLevel", "vocab": {"x": mark}, "unk_token": "x"}
    with as_bad_input(f"the post_processor of {TOKENIZER} is damaged"):
        bare = tokenizers.Tokenizer.from_buffer(msgspec.json.encode({"model": model, "post_processor": processor}))
        tokens = bare.encode("x").ids
        return tokens[: tokens.index(mark)], tokens[tokens.index(mark) + 1 :]


def _special(value: object) -> Added:
    token = from_data(value if isinstance(value, dict) else {"content": value}, Added, "a special token is damaged")
    return msgspec.structs.replace(token, special=True)


def _named(settings: Mapping[str, Any]) -> dict[str, Added]:
    named = {name: value for name, value in settings.items() if name.endswith("_token")}
    named |= extra if isinstance(extra := settings.get("extra_special_tokens"), dict) else {}
    return {name: _special(value) for name, value in named.items() if isinstance(value, str | dict)}


def _tokenizer(folder: Path, kind: str, settings: Mapping[str, Any], size: int, unsupported: list[str]) -> Tokenizer:
    if unsupported:
        raise InputError(f"the tokenizer of {folder} needs {unsupported[0]}, which is not supported")
    if (folder / TOKENIZER).is_file():
        return read_tokenizer(folder / TOKENIZER, partial(_adapted, kind, settings, size))
    if any((folder / name).exists() for name in OTHER_TOKENIZERS):
        raise InputError(f"{folder} has no {TOKENIZER}: give --tokenizer FILE")
    return IdTokenizer(size)


def _adapted(kind: str, settings: Mapping[str, Any], size: int, definition: str) -> str:
    """One tokenizer.json that does alone what transformers does with all of the folder's files."""
    file = from_json(definition, dict[str, Any], NOT_A_TOKENIZER)
    try:
        adapted = rebuilt(kind, file, settings) if kind in USUAL_NAMES else file
        adapted = adapted | {"added_tokens": _added_tokens(file, kind, settings, size)}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{NOT_A_TOKENIZER}, or its settings are damaged: {error!r:.80}") from error
    return definition if adapted == file else msgspec.json.encode(adapted).decode()


def _added_tokens(file: dict[str, Any], kind: str, settings: Mapping[str, Any], size: int) -> list[dict[str, Any]]:
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [*_named(settings).values(), *map(_special, extra if isinstance(extra, list) else [])]
    spelt = {token.content for token in special}
    own = {token["id"]: msgspec.convert(token, Added) for token in file.get("added_tokens", [])}
    if "added_tokens_decoder" in settings:
        listed = msgspec.convert(settings["added_tokens_decoder"], dict[int, Added], str_keys=True)
        own = {} if kind in USUAL_NAMES else own
    else:
        older = settings["added_tokens.json"].items()
        listed = {token: Added(content, special=content in spelt) for content, token in older} | own
    added = {token.content: token for token in [*own.values(), *(listed[at] for at in sorted(listed))]}
    added |= {token.content: token for token in special if token.content not in added}
    if kind == "Qwen2Tokenizer":
        # This class forgets their flags.
        added |= {token.content: _special(token.content) for token in special}
    vocabulary = file["model"]["vocab"]
    ids = vocabulary if isinstance(vocabulary, dict) else {piece: at for at, (piece, _) in enumerate(vocabulary)}
    entries, following = [], len(ids)
    for content, token in added.items():
        # A class names tokens that a model may have no rows for.
        if content and (content in ids or following < size or content not in spelt):
            flags = {"normalized": not token.special if token.normalized is None else token.normalized}
            flags["special"] = token.special or content in spelt
            entries.append({"id": ids.get(content, following), **msgspec.structs.asdict(token), **flags})
            following += content not in ids
    return entries
