"""Files that appear whole or not at all, and where the caches live."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def write_atomically(path: Path, content: bytes) -> None:
    scratch = path.with_name(f".ptoc-{os.urandom(8).hex()}.tmp")  # the file's own name may be as long as any can be
    try:
        scratch.write_bytes(content)
        with suppress(OSError):
            scratch.chmod(path.stat().st_mode & 0o777)  # a file that is replaced keeps its permissions
        scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def cache_directory() -> Path:
    """Raises OSError for a user with no home, as in many containers."""
    chosen = os.environ.get("PTOC_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ptoc")
    try:
        return Path(chosen).expanduser()
    except RuntimeError as error:
        raise OSError(str(error)) from None


def _entry_path(section: str, key: str) -> Path:
    return cache_directory() / section / hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def read_cached(section: str, key: str) -> bytes | None:
    """What `write_cached` stored under this key. A missing or damaged entry is a miss."""
    try:
        entry = _entry_path(section, key).read_bytes()
    except OSError:
        return None
    digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write_cached(section: str, key: str, content: bytes) -> None:
    """A cache only saves time, so a full or read-only disk is not an error."""
    with suppress(OSError):
        path = _entry_path(section, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(content).digest() + content)
