"""A folder with a file for each of several tables, which appear together."""

import re
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from missdiff.errors import MissDiffError
from missdiff.io import formats
from missdiff.io.output import Writer, open_output
from missdiff.io.source import Source

_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')


def table_files(paths: Collection[Path]) -> dict[str, Path]:
    """Each file by its name without the extensions. One folder alone stands for the tables in it."""
    if len(paths) == 1 and (folder := next(iter(paths))).is_dir():
        paths = [path for path in sorted(folder.iterdir()) if formats.format_of(path) and path.name[0] not in "._~"]
    files: dict[str, Path] = {}
    for path in paths:
        name = re.sub(rf"(?i){re.escape(formats.extension(path))}(\.\w+)?$|\.\w+$", "", path.name, count=1) or path.name
        if files.setdefault(name, path) is not path:
            raise MissDiffError(f"{files[name]} and {path} would both be the table {name!r}. Rename one.")
    return files


def file_names(folder: Path, extensions: Mapping[str, str]) -> dict[str, Path]:
    """Where each table goes."""
    paths = {name: folder / (_NOT_IN_FILE_NAMES.sub("_", name) + extension) for name, extension in extensions.items()}
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise MissDiffError(f"Two tables would get the same file name in {folder}. Write to a database instead.")
    if taken := [path for path in (folder, *paths.values()) if path.exists() and path.is_dir() != (path == folder)]:
        raise MissDiffError(f"{taken[0]} is in the way of the folder's files. Give the output another name.")
    return paths


@contextmanager
def folder_writers(
    folder: Path, paths: Mapping[str, Path], sources: Mapping[str, Source | None], rows: Mapping[str, int]
) -> Iterator[dict[str, Writer]]:
    """The files are moved into place only when all are whole. The folder's other files stay."""
    target = folder.resolve()
    scratch = (target if target.is_dir() else target.parent) / f".partial-{secrets.token_hex(4)}"
    try:
        scratch.mkdir()
        with ExitStack() as stack:
            yield {
                name: stack.enter_context(open_output(scratch / path.name, rows[name], sources[name], synthetic=True))
                for name, path in paths.items()
            }
        if not target.exists():
            scratch.rename(target)
            return
        for path in paths.values():
            (scratch / path.name).replace(target / path.name)
    except OSError as error:
        raise MissDiffError(
            f"Cannot write {folder}: {error.strerror or error}. Choose a place that exists, is writable and has room."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
