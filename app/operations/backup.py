"""The backup of a one-machine installation: a data folder in an archive."""

import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from app.core import data_folder
from app.core.database import db, sqlite_driver
from app.core.errors import SetupError
from app.core.runtime import current_settings


def create(archive: Path) -> None:
    """Safe while the service runs: SQLite copies one consistent snapshot, and writers go on."""
    settings = current_settings()
    if settings.uses_postgresql:
        raise SetupError("With PostgreSQL, back up with pg_dump, and keep the keys from your settings with it.")
    if archive.exists():
        raise SetupError(f"{archive} exists already. Choose another name.")
    try:
        with tempfile.TemporaryDirectory(dir=archive.absolute().parent) as scratch:
            content = Path(scratch, "content")
            content.mkdir()
            with closing(sqlite3.connect(content / data_folder.DATABASE_FILE)) as copy:
                sqlite_driver(db.session.connection()).backup(copy)
            (content / data_folder.SECRET_KEY_FILE).write_text(data_folder.secret_key(settings) + "\n")
            keys = "\n".join(data_folder.encryption_keys(settings))
            (content / data_folder.ENCRYPTION_KEYS_FILE).write_text(keys + "\n")
            _pack(content, Path(scratch, "archive")).rename(archive)
    except OSError as error:
        raise SetupError(f"Cannot write {archive}: {error.strerror}") from None


def _pack(folder: Path, archive: Path) -> Path:
    archive.touch(mode=0o600)
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        for file in sorted(folder.iterdir()):
            file.chmod(0o600)
            tar.add(file, arcname=file.name)
    return archive
