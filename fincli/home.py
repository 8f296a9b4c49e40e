"""Where fincli keeps runs, imported data and trained models."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """`FINCLI_HOME`, or the platform's user data folder. It may not exist yet."""
    chosen = os.environ.get("FINCLI_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("fincli")
