"""Encryption at rest, under keys that are apart from the cookie key."""

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from sqlalchemy import select, text
from sqlalchemy.orm import Mapped, mapped_column

from app.core import data_folder
from app.core.database import Model, db, write
from app.core.errors import SetupError
from app.core.runtime import current_settings, per_app

# Marks a column, so that re-encryption finds it.
SEALED = {"sealed": True}


class KeyCheck(Model):
    __tablename__ = "key_check"

    pk: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    sealed_value: Mapped[str] = mapped_column(info=SEALED)


@per_app
def cipher() -> MultiFernet:
    try:
        return MultiFernet([Fernet(key) for key in data_folder.encryption_keys(current_settings())])
    except ValueError:
        raise SetupError(
            f"{data_folder.ENCRYPTION_KEYS_FILE} in the data folder is damaged. Restore it from a backup."
        ) from None


def seal(plain: str) -> str:
    return cipher().encrypt(plain.encode()).decode()


def unseal(sealed: str) -> str:
    return cipher().decrypt(sealed).decode()


def require_matching_key() -> None:
    """The first process to open a new database leaves the check value."""
    if db.session.scalar(select(KeyCheck.pk)) is None:
        with write():
            db.session.execute(
                text("INSERT INTO key_check VALUES (1, :value) ON CONFLICT DO NOTHING"), {"value": seal("ratum")}
            )
    try:
        unseal(db.session.scalars(select(KeyCheck.sealed_value)).one())
    except InvalidToken:
        raise SetupError(
            "RATUM_ENCRYPTION_KEYS: this database was encrypted under another key. Set that key, "
            f"or put its {data_folder.ENCRYPTION_KEYS_FILE} back into the data folder."
        ) from None
