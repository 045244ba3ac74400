"""The safetensors envelope: a version, a checksum, one JSON document and the tensors."""

import hashlib
import json
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

type Tensors = dict[str, NDArray[Any]]

VERSION = 3
_LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
# The rest of the header is for the entries of the tensors.
MAX_DOCUMENT_BYTES = MAX_HEADER_BYTES - 1_000_000
_BLANK = "0" * 16
# Every version starts its metadata like this, so that an older reader can name it.
_VERSION = re.compile(rb'"kernpress":"(\d{1,9}) ')


def _checksum_span(header: bytes) -> slice:
    found = _VERSION.search(header)
    if found is None:
        raise ValueError("it is not a kernpress model file")
    if not 1 <= int(found[1]) <= VERSION:
        raise ValueError(
            f"it has format version {int(found[1])}, but this release reads up to {VERSION}: "
            "upgrade kernpress"
        )
    return slice(found.end(), found.end() + len(_BLANK))


def _checksum(data: bytes, span: slice) -> bytes:
    view = memoryview(data)
    digest = hashlib.sha256(view[: span.start])
    digest.update(view[span.stop :])
    return digest.hexdigest()[: len(_BLANK)].encode()


def pack(document: dict[str, Any], tensors: Tensors) -> bytes:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    # The header holds the text as a JSON string, which escapes its quotes and backslashes again.
    if (size := len(text) + text.count('"') + text.count("\\")) > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"the model's levels, names and labels take {size:,} bytes, but a file holds at most "
            f"{MAX_DOCUMENT_BYTES:,}: replace long levels by short codes, or use pickle"
        )
    # safetensors garbles other layouts, and orders several metadata keys at random.
    contiguous = {
        name: array.astype(array.dtype, "C", copy=False) for name, array in tensors.items()
    }
    data = safetensors.numpy.save(contiguous, {"kernpress": f"{VERSION} {_BLANK} {text}"})
    span, view = _checksum_span(data), memoryview(data)
    return b"".join((view[: span.start], _checksum(data, span), view[span.stop :]))


def read(path: Path) -> tuple[int, Any, Tensors]:
    """The version, document and tensors. Only the header is read until that has been checked."""
    # Opening a pipe would wait for ever.
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError("it is not a regular file")
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(_LENGTH_BYTES + 1)
        if start[_LENGTH_BYTES:] != b"{":
            raise ValueError("it is not a kernpress model file, or is truncated")
        end = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little")
        if not len(start) < end <= min(size, MAX_HEADER_BYTES):
            raise ValueError(f"it is truncated or damaged: {size} bytes, with a header of {end}")
        header = start + file.read(end - len(start))
        span = _checksum_span(header)
        try:
            entries = json.loads(header[_LENGTH_BYTES:])
            text = entries.pop("__metadata__")["kernpress"]
            declared = end + max(
                (entry["data_offsets"][1] for entry in entries.values()), default=0
            )
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError("its header is damaged") from error
        if declared != size:
            raise ValueError(f"it is truncated or damaged: {size} bytes, but declares {declared}")
        file.seek(0)
        data = file.read(size)
    if data[span] != _checksum(data, span):
        raise ValueError("its checksum does not match, so it was damaged or altered")
    version, _, document = text.split(" ", 2)
    return int(version), json.loads(document), safetensors.numpy.load(data)


def write(data: bytes, path: Path) -> None:
    """Whatever happens, `path` holds either what it held or all of `data`."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise ValueError(f"path must be a regular file or a new name, got {str(path)!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"path must be in a directory that exists, got {str(path)!r}")
    partial = path.with_name(f".kernpress-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
