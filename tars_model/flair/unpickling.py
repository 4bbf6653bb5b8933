"""Reads what `torch.save` wrote, and runs no code from it.

torch's own restricted loader takes neither the pickle protocol that Flair uses nor its classes. Here no name in the
file is ever imported: each is a plain container, an inert stand-in, or a reason to refuse the file.
"""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch

from tars_model.errors import InputError, first_line

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# What Flair saves beside the weights: its own objects, whole modules, and the state of a training run.
_INERT = re.compile(
    r"(flair|transformers|tokenizers|torch\.nn|torch\.optim)(\.\w+)*:[A-Z]\w*"
    r"|torch:(device|Size|b?float\d+)|torch\.torch_version:TorchVersion|pathlib(\._local)?:\w*Path"
    r"|numpy:dtype|numpy\._?core\.multiarray:scalar|(builtins|__builtin__):(int|long)"
)


class StandIn:
    """An inert object that takes the place of a pickled one, and keeps the state that was meant for it."""

    state: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


@dataclass
class _Storage:
    dtype: torch.dtype
    read: Callable[[], bytes] | None = None


class StoredTensor:
    """A tensor that is read only when it is asked for, since a file may also hold an optimiser's state."""

    def __init__(
        self, storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
    ) -> None:
        self.storage = storage
        self.view = (shape, strides, offset)

    def read(self) -> torch.Tensor:
        """Read the tensor from the file."""
        if self.storage.read is None:
            raise ValueError("a tensor has no data")
        return torch.frombuffer(bytearray(self.storage.read()), dtype=self.storage.dtype).as_strided(*self.view)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], path: Path, storages: dict[str, _Storage]) -> None:
        super().__init__(stream)
        self.path = path
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        """Return what stands for a name in the file, without importing it."""
        # Made anew each time, because a pickle can set attributes on whatever it is handed.
        known: dict[str, Any] = {
            "collections:OrderedDict": OrderedDict,
            "collections:defaultdict": lambda *_: {},
            "builtins:set": set,
            "__builtin__:set": set,
            "_io:BytesIO": io.BytesIO,
            "_codecs:encode": lambda text, _: str.encode(text, "latin-1"),
            "torch._utils:_rebuild_tensor_v2": lambda *arguments: StoredTensor(*arguments),
            "torch._utils:_rebuild_parameter": lambda tensor, *_: tensor,
        } | {f"torch:{storage}": dtype for storage, dtype in _STORAGE_TYPES.items()}
        if (key := f"{module}:{name}") in known:
            return known[key]
        if _INERT.fullmatch(key):
            return type(name, (StandIn,), {})
        raise InputError(
            f"{self.path} names {f'{module}.{name}'[:100]}, which is not on the allow-list of what a Flair TARS "
            "checkpoint holds. Nothing in the file was run. Give a file that TARSClassifier.save wrote."
        )

    def persistent_load(self, reference: Any) -> Any:
        """Return the storage that a tensor refers to. Its bytes are read later."""
        if reference[0] == "module":  # the legacy format notes each module class's source beside it
            return reference[1]
        return self.storages.setdefault(reference[2], _Storage(reference[1]))


def read_checkpoint(path: Path) -> Any:
    """Return a checkpoint's containers, with a StoredTensor for each tensor and a StandIn for any other object."""
    try:
        with path.open("rb") as stream:
            start = stream.peek(1024)[:1024]
            # By its first member, since an archive that is cut short may pass for the tokenizer's, which is in it.
            if start.startswith(b"PK") and b"/data.pkl" in start:
                return _read_archive(path)
            if start.startswith(b"\x80"):
                return _read_legacy(stream, path)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Give the path of Flair's .pt file.") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise damaged(path, error) from error
    raise not_tars(path, "torch did not write it, or it is damaged")


def damaged(path: Path, error: Exception) -> InputError:
    """Return the error for a checkpoint that cannot be parsed."""
    return InputError(f"{path} is damaged or cut short ({first_line(error)[:200]}). Copy or download it again.")


def not_tars(path: Path, reason: str) -> InputError:
    """Return the error for a file that is no Flair TARS classifier."""
    return InputError(f"{path} is not a Flair TARS classifier: {reason}. Give a file that TARSClassifier.save wrote.")


def _read_archive(path: Path) -> Any:
    def read(name: str) -> bytes:
        with zipfile.ZipFile(path) as archive:  # which checks each member's checksum
            return archive.read(name)

    with zipfile.ZipFile(path) as whole:
        pickles = [name for name in whole.namelist() if name.endswith("/data.pkl")]
    if not pickles:
        raise EOFError("its list of members is missing")
    storages: dict[str, _Storage] = {}
    content = _Unpickler(io.BytesIO(read(pickles[0])), path, storages).load()
    for key, storage in storages.items():
        storage.read = partial(read, f"{pickles[0].removesuffix('.pkl')}/{key}")
    return content


def _read_legacy(stream: IO[bytes], path: Path) -> Any:
    """Read the format from before torch 1.6: five pickles, then each storage after its length."""

    def read(start: int, size: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(size)

    storages: dict[str, _Storage] = {}
    if _Unpickler(stream, path, storages).load() != _LEGACY_MAGIC:
        raise not_tars(path, "it is a pickle that torch did not write")
    _version, _system, content, keys = (_Unpickler(stream, path, storages).load() for _ in range(4))
    for key in keys:
        size = int.from_bytes(stream.read(8), "little") * storages[key].dtype.itemsize
        storages[key].read = partial(read, stream.tell(), size)
        stream.seek(size, io.SEEK_CUR)
    if stream.tell() > path.stat().st_size:
        raise EOFError("it ends inside a tensor")
    return content
