"""Tells the file of a linked model from that of one table, without PyTorch."""

import os
import zipfile

DESCRIPTION = "linked.json"


def is_linked_model(path: str | os.PathLike[str]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return DESCRIPTION in archive.namelist()
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
        return False
