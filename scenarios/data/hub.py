"""Fetches one split of one configuration of a data set from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dpaudit.core.errors import InputError, RunError, describe
from dpaudit.core.files import write_private
from dpaudit.core.seeds import derive
from dpaudit.runtime.hub_timeouts import limit_hub_timeouts
from dpaudit.scenarios.data import layouts

_TIMEOUT_SECONDS = 5
# Where the hub keeps its own Parquet copy of a data set that only has a script, which is never run.
_CONVERTED = "refs/convert/parquet"


class UnreachableError(RunError):
    """The hub did not deliver the data set."""


class Fetched(BaseModel):
    """What was chosen, and where its files are."""

    config: str
    split: str
    paths: list[Path]


def fetch(repository: str, config: str | None, split: str | None) -> Fetched:
    """What an earlier run fetched needs no network."""
    from huggingface_hub import constants

    receipt = Path(constants.HF_ASSETS_CACHE, "dpaudit", f"{derive(repository, config, split):032x}.json")
    with suppress(OSError, ValidationError):
        fetched = Fetched.model_validate_json(receipt.read_bytes())
        if all(path.is_file() for path in fetched.paths):
            return fetched
    try:
        fetched = _download(repository, config, split)
    except UnreachableError:
        if (found := _in_the_hubs_cache(repository, config, split)) is None:
            raise
        return found
    # A cache that can't be written costs only another look at the hub.
    with suppress(OSError, RunError):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        write_private(receipt, fetched.model_dump_json().encode())
    return fetched


def _download(repository: str, config: str | None, split: str | None) -> Fetched:
    import huggingface_hub as hub

    for revision in (None, _CONVERTED):
        with _reaching(repository):
            try:
                info = hub.HfApi().dataset_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
            except hub.errors.RevisionNotFoundError:
                break
        if names := layouts.data_files([file.rfilename for file in info.siblings or []]):
            card = info.card_data.get("configs") if info.card_data and not revision else None
            declared = [entry for entry in card if isinstance(entry, dict)] if isinstance(card, list) else []
            config, split, names = layouts.choose(repository, names, declared, config, split)
            with _reaching(repository):
                paths = [
                    hub.hf_hub_download(repository, n, repo_type="dataset", revision=revision) for n in names
                ]
            return Fetched(config=config, split=split, paths=list(map(Path, paths)))
    raise InputError(
        f"{repository} has no Parquet, JSON or CSV files, and its script is not run. Pass --data with a file"
    )


def _in_the_hubs_cache(repository: str, config: str | None, split: str | None) -> Fetched | None:
    """A whole split that another program, or an earlier version, downloaded."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, f"datasets--{repository.replace('/', '--')}")
    with suppress(OSError, InputError):
        snapshot = folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
        names = layouts.data_files([path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")])
        config, split, names = layouts.choose(repository, names, [], config, split or "validation")
        if layouts.complete(names):
            return Fetched(config=config, split=split, paths=[snapshot / name for name in names])
    return None


@contextmanager
def _reaching(repository: str) -> Iterator[None]:
    try:
        with limit_hub_timeouts():
            yield
    except Exception as error:
        raise UnreachableError(
            f"can't get the data set {repository} from the hub ({describe(error)}). "
            "Pass --data with a question file, or --data builtin"
        ) from error
