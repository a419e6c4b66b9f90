"""A request's body, which is kept for the app while the rules read it."""

import shutil
import tempfile
from typing import IO

from ._native import Transaction

PIECE_BYTES = 64 << 10
MEMORY_MAX_BYTES = 1 << 20


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(MEMORY_MAX_BYTES)


class Body:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self.file = _spool()
        self.size = 0
        self.is_edited = False

    def add(self, piece: bytes) -> bool:
        """Returns False once the request is sure to be refused."""
        self.size += self.file.write(piece)
        return self._transaction.add_body(piece)

    def rewind(self) -> None:
        """Makes it ready for the app, once the request is allowed."""
        offset, size, text = self._transaction.edit()
        if text:
            with _spool() as rest:
                self.file.seek(offset + size)
                shutil.copyfileobj(self.file, rest)
                self.file.seek(offset)
                self.file.write(text)
                rest.seek(0)
                shutil.copyfileobj(rest, self.file)
            self.size += len(text) - size
            self.is_edited = True
        self.file.seek(0)
