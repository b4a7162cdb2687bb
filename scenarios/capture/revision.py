"""Finds out which exact weights a model name stands for, without loading them."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from dpaudit.core.errors import InputError, RunError, describe
from dpaudit.core.seeds import derive
from dpaudit.runtime.hub_timeouts import limit_hub_timeouts
from dpaudit.scenarios.capture.settings import ModelSettings

_ADAPTER = "adapter_config.json"
# Every repository has one of these: a model, an adapter, or a static sentence-transformers model.
_LANDMARKS = ("config.json", _ADAPTER, "modules.json")
# Chat templates, and the numbered modules of a sentence-transformers model.
_SUBFOLDERS = ("additional_chat_templates", "[0-9]*_*", "*_[0-9]*_*")
_LOADED = {".safetensors", ".json", ".jinja", ".txt", ".model", ".spm", ".tiktoken", ".codes", ".py"}


@dataclass(frozen=True)
class Checkpoint:
    """A folder or a hub repository, and for a LoRA adapter the model that it changes."""

    name: str
    commit: str | None
    """None for a folder."""
    base: "Checkpoint | None" = None

    def file(self, name: str) -> Path | None:
        """One of its files, downloaded if need be. None if it has no such file."""
        from transformers.utils.hub import cached_file

        try:
            found = cached_file(self.name, name, revision=self.commit)
        except OSError:
            return None
        return Path(found) if found else None


def resolve(settings: ModelSettings) -> str:
    """A hub model's commit, or a fingerprint of the content of a folder, or of an adapter and its base."""
    return _fingerprint(locate(settings.name, settings.revision))


def locate(name: str, revision: str) -> Checkpoint:
    """A commit that is already downloaded is used without asking the hub, so repeated runs work offline."""
    folder, commit = _folder(name, revision)
    if not (folder / _ADAPTER).is_file() or any(folder.glob("model*.safetensors")):
        return Checkpoint(name, commit)
    try:
        adapter = json.loads((folder / _ADAPTER).read_bytes())
        base = adapter["base_model_name_or_path"]
        base = str(folder / base) if not commit and (folder / base).is_dir() else base
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the {_ADAPTER} of {name!r} names no base_model_name_or_path") from error
    return Checkpoint(name, commit, Checkpoint(base, _folder(base, adapter.get("revision") or "main")[1]))


def _fingerprint(weights: Checkpoint) -> str:
    own = weights.commit or f"local-{derive(_digests(Path(weights.name))):032x}"
    return f"adapter-{derive(own, _fingerprint(weights.base)):032x}" if weights.base else own


def _folder(name: str, revision: str) -> tuple[Path, str | None]:
    """Where a model's configuration lies on this machine, and its commit."""
    if Path(name).is_dir():
        return Path(name), None

    import huggingface_hub as hub
    from huggingface_hub import errors

    @limit_hub_timeouts()
    def fetch(file: str, *others: str) -> str:
        try:
            # The download itself would wait and retry for minutes on a hub that doesn't answer.
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision), timeout=10)
        except errors.EntryNotFoundError:
            if not others:
                raise
            return fetch(*others)
        return hub.hf_hub_download(name, file, revision=revision)

    try:
        cached = (hub.try_to_load_from_cache(name, file, revision=revision) for file in _LANDMARKS)
        found = next((path for path in cached if isinstance(path, str)), None) or fetch(*_LANDMARKS)
    except Exception as error:
        wrong_name = (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError)
        raise (InputError if isinstance(error, wrong_name) else RunError)(
            f"can't get the model {name!r} ({describe(error)}). {download_advice(name)}"
        ) from error
    return Path(found).parent, Path(found).parent.name


def _digests(folder: Path) -> dict[str, str]:
    """The hash of every file that loading may read. Sizes and times can stay the same when weights change."""
    parts = [folder, *(part for pattern in _SUBFOLDERS for part in folder.glob(pattern))]
    files = [path for part in parts for path in part.glob("*") if path.suffix in _LOADED and path.is_file()]

    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    try:
        with ThreadPoolExecutor() as pool:
            names = [path.relative_to(folder).as_posix() for path in files]
            return dict(zip(names, pool.map(digest, files), strict=True))
    except OSError as error:
        raise InputError(f"can't read {error.filename}: {error.strerror}") from error


def download_advice(name: str) -> str:
    """What to do about a model that won't load."""
    if Path(name).is_dir():
        return "A model folder needs config.json, a tokenizer and safetensors weights."
    return (
        "Check the name and the connection. If the model is gated, accept its licence on huggingface.co "
        "and run `hf auth login`. --model takes another hub id or a local folder."
    )
