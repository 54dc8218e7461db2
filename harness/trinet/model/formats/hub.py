"""Fetches a model from the Hugging Face Hub into that client's own cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

from trinet.core.errors import InputError
from trinet.model.formats.safetensors_folder import read_config
from trinet.model.text.folder_text import OTHER_TOKENIZERS, TOKENIZER

SETTINGS = [
    *("config.json", "generation_config.json", "chat_template.jinja"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", TOKENIZER, *OTHER_TOKENIZERS),
]
WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]


def fetch(repository: str, file: str | None) -> Path:
    """One file of a repository, or else a folder with its settings and safetensors weights."""
    try:
        if file:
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
