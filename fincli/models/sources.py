"""Where a backbone's files are. Nothing here imports torch."""

from pathlib import Path

from fincli.errors import FincliError

SMALL = "small"
"""The name of a backbone that is trained from scratch, and so has no files."""

_FILES = ("config.json", "model*.safetensors", "model.safetensors.index.json")


def folder(backbone: str) -> Path:
    """The folder itself, or the hub model's in the local cache, downloaded if it is not there."""
    given = Path(backbone).expanduser()
    found = given if given.is_dir() else _from_hub(backbone)
    if not _usable(found):
        raise unavailable(backbone, "it has no config.json with model.safetensors beside it")
    return found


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


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        # A cached copy is used as it is, so a repeat needs no network and meets the same weights.
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _usable(Path(config).parent):
            return Path(config).parent
        return Path(snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        raise unavailable(name, f"it is not a folder, and the model hub says: {error}") from error
