"""Fetches a model from the Hugging Face Hub into that client's own cache."""

from contextlib import suppress
from fnmatch import filter as matching
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download

from trinet.core.errors import InputError
from trinet.core.text import quoted_name
from trinet.model.formats.safetensors_folder import ADAPTER, INDEX, read_config
from trinet.model.text.folder_text import OTHER_TOKENIZERS, TOKENIZER

SETTINGS = [
    *("config.json", "generation_config.json", "chat_template.jinja", ADAPTER),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", TOKENIZER, *OTHER_TOKENIZERS),
]
WEIGHTS = ["model.safetensors", "model-*.safetensors", INDEX]


def fetch(repository: str, file: str | None) -> Path:
    """One file of a repository. With none named, a folder of its safetensors weights, or else its only GGUF file."""
    try:
        if file := file or _only_gguf(repository):
            return Path(hf_hub_download(repository, file))
        # A model that cannot be run is refused before its weights are fetched.
        read_config(Path(hf_hub_download(repository, "config.json")).parent)
        return Path(snapshot_download(repository, allow_patterns=SETTINGS + WEIGHTS))
    except InputError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through, and has changed that library.
        cause = str(error).strip().partition("\n")[0]
        hint = "" if file else " (for a GGUF model, write owner/name:file.gguf)"
        raise InputError(f"no such file or folder, and the Hugging Face Hub did not give it{hint}: {cause}") from error


def _only_gguf(repository: str) -> str | None:
    files = _files_of(repository)
    if any(matching(files, pattern) for pattern in WEIGHTS):
        return None
    if len(found := sorted(matching(files, "*.gguf"))) > 1:
        raise InputError(f"it has {len(found)} GGUF files; add one after a colon, such as {quoted_name(found[0], 80)}")
    return found[0] if found else None


def _files_of(repository: str) -> list[str]:
    """With no Hub to ask, those that the cache has."""
    with suppress(Exception):
        return list_repo_files(repository)
    with suppress(Exception):
        folder = Path(snapshot_download(repository, allow_patterns=[], local_files_only=True))
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return []
