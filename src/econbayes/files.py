"""Writing a file so that nothing is lost: not the user's data, and not an older result if the write fails."""

import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from econbayes.errors import DataError

Target = str | os.PathLike[str]


class FileKind(NamedTuple):
    """Something that we write, and may therefore replace."""

    name: str
    is_ours: Callable[[BinaryIO], bool]

    def check(self, path: Target) -> Path:
        """Refuse a place where no file can be written, or where one would replace something else, such as the data."""
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise DataError(f"{str(path)!r} is not an ordinary file. Give a file's name.")
        if target.exists() and target.stat().st_size:
            if not os.access(target, os.R_OK):
                raise DataError(f"{str(path)!r} exists and cannot be read, so it is not overwritten.")
            with target.open("rb") as file:
                if not self.is_ours(file):
                    raise DataError(
                        f"{str(path)!r} exists and is no {self.name}, so it is not overwritten. Choose another name."
                    )
        if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            raise DataError(f"{str(path)!r} cannot be written, because its folder is missing or read-only.")
        return target

    def write(self, path: Target, content: bytes | memoryview) -> None:
        with self.writing(path) as file:
            file.write(content)

    @contextmanager
    def writing(self, path: Target) -> Iterator[BinaryIO]:
        """Beside the target first, and renamed once it is on disk."""
        target = self.check(path)
        stem = f".{zlib.crc32(os.fsencode(target.name)):08x}"
        draft = target.with_name(f"{stem}-{uuid.uuid4().hex}.part")
        try:
            for left_by_a_crash in target.parent.glob(f"{stem}-{'?' * 32}.part"):
                left_by_a_crash.unlink(missing_ok=True)
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise DataError(f"{str(path)!r} could not be written: {error.strerror}. Save it elsewhere.") from error
        finally:
            draft.unlink(missing_ok=True)
