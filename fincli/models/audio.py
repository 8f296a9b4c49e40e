"""Recordings as vectors: statistics of the log-mel spectrogram."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fincli.errors import FincliError
from fincli.models import encodings

RATE, FRAME, HOP, MELS = 16_000, 400, 160, 40
"""Samples a second, in a frame (25 ms) and between frames (10 ms), and mel bands."""

MAX_HOURS = 6
_BLOCK_SECONDS = 60


def log_mel(signal: np.ndarray) -> np.ndarray:
    """log10 power [frames, MELS] of a mono signal at `RATE`."""
    from scipy.signal import get_window
    from transformers.audio_utils import mel_filter_bank

    bands = mel_filter_bank(FRAME // 2 + 1, MELS, 0, RATE / 2, RATE, "slaney", "slaney")
    frames = np.lib.stride_tricks.sliding_window_view(signal, FRAME)[::HOP]
    power = np.abs(np.fft.rfft(frames * get_window("hann", FRAME))) ** 2
    return np.log10(np.maximum(power @ bands, 1e-10))


class LogMel:
    """Each band's mean, deviation and mean change from frame to frame: timbre, range and pace."""

    column, size = "path", 3 * MELS

    def __init__(self, most: int) -> None:
        self.most = most

    def __call__(self, items: Sequence[str]) -> np.ndarray:
        def encode(part: list[int]) -> np.ndarray:
            return np.stack([_summary(items[i]) for i in part])

        keys = [_digest(item) for item in items]
        return encodings.cached("Listening", "log-mel", keys, encode, chunk=4)


def _digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _summary(path: str) -> np.ndarray:
    sums, frames = np.zeros((3, MELS)), 0
    for block in _blocks(path):
        bands = log_mel(block)
        sums += [bands.sum(0), (bands**2).sum(0), np.abs(np.diff(bands, axis=0)).sum(0)]
        frames += len(bands)
    if not frames or not np.isfinite(sums).all():
        raise FincliError(f"The recording {path} holds no sound. Take it out of the manifest.")
    mean, square, change = sums / frames
    # How loudly a call was recorded says nothing about it.
    return np.concatenate([mean - mean.mean(), np.sqrt(np.maximum(square - mean**2, 0)), change])


def _blocks(path: str) -> Iterator[np.ndarray]:
    """A minute at a time, mono at `RATE`, so that memory does not grow with a call's length."""
    import soundfile
    from scipy.signal import resample_poly

    try:
        with soundfile.SoundFile(path) as sound:
            if sound.frames > MAX_HOURS * 3600 * sound.samplerate:
                raise FincliError(f"The recording {path} is over {MAX_HOURS} hours. Split it.")
            while len(block := sound.read(_BLOCK_SECONDS * sound.samplerate, always_2d=True)):
                signal = resample_poly(block.mean(1), RATE, sound.samplerate)
                if len(signal) >= FRAME:
                    yield signal
    except soundfile.SoundFileError as error:
        raise FincliError(
            f"Cannot decode the recording {path} ({error}). Convert it to WAV, FLAC, MP3 or Ogg."
        ) from error
