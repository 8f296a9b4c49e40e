"""Where a backbone's files are. Nothing here imports torch."""

from contextlib import suppress
from pathlib import Path

from fincli.errors import FincliError

SMALL = "small"
"""The name of a backbone that is trained from scratch, and so has no files."""

_FILES = ("config.json", "model*.safetensors", "model.safetensors.index.json")
_TOKENIZER_FILES = ("tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt")

_CUTOFFS = {"gpt2": 2019, "pythia": 2020, "llama-7b": 2022, "smollm2": 2024}
"""The last year of each family's training text, by a part of its name."""


def folder(backbone: str) -> Path:
    """The folder itself, or the hub model's in the local cache, downloaded if it is not there."""
    given = Path(backbone).expanduser()
    found = given if given.is_dir() else _from_hub(backbone)
    if not _usable(found):
        raise unavailable(backbone, "it has no config.json with model.safetensors beside it")
    return found


def tokenizer_folder(backbone: str) -> Path:
    """Like `folder`, with the tokenizer's files, which only a run with text needs."""
    found = folder(backbone)
    if not _has_tokenizer(found) and not Path(backbone).expanduser().is_dir():
        found = _download(backbone, _TOKENIZER_FILES, revision=found.name)
    if not _has_tokenizer(found):
        raise unavailable(backbone, "it has no tokenizer.json, with which to read the news")
    return found


def cutoff(backbone: str) -> int | None:
    """The last year of its training text, if known."""
    name = Path(backbone).name.lower()
    return next((year for family, year in _CUTOFFS.items() if family in name), None)


def identity(backbone: str) -> list[tuple[str, int, int]]:
    """The path, size and change time of each of its files."""
    if backbone == SMALL:
        return []
    found = folder(backbone).resolve()
    files = sorted(file for pattern in _FILES for file in found.glob(pattern))
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def unavailable(backbone: str, cause: object) -> FincliError:
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    return FincliError(
        f"Cannot load the backbone {backbone!r}: {reason}. Use --param backbone={SMALL} to train "
        "a small one from scratch, offline, or give the hub name or folder of a causal language "
        "model with safetensors weights."
    )


def _usable(found: Path) -> bool:
    return (found / "config.json").is_file() and any(found.glob("model*.safetensors"))


def _has_tokenizer(found: Path) -> bool:
    return (found / "tokenizer.json").is_file()


def _from_hub(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    # A cached copy is used as it is, so a repeat needs no network and meets the same weights.
    with suppress(ValueError):  # not a hub name; the download says so
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _usable(Path(config).parent):
            return Path(config).parent
    return _download(name, _FILES)


def _download(name: str, files: tuple[str, ...], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(files), revision=revision))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        raise unavailable(name, f"it is not a folder, and the model hub says: {error}") from error
