"""Reading a file from `torch.save` without running any code that it names."""

import pickle
import tarfile
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch


class Unloaded(dict[Any, Any]):
    """Stands for any other class or function in a file, and for all that these would have made. It is inert.

    It keeps the items that it is given, so that tensors in a subclass of dict can still be found.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any) -> "Unloaded":
        return Unloaded()

    def _ignore(self, content: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


def _plain_tensor(data: Any, *rest: Any) -> Any:
    return data


def _tensor_of_subclass(rebuild: Callable[..., Any], kind: Any, args: tuple, state: Any) -> Any:
    return rebuild(*args)


# All that a file can call, apart from `Unloaded`.
_CALLABLE: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
    ("torch._utils", "_rebuild_tensor"): torch._utils._rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_tensor_v3"): torch._utils._rebuild_tensor_v3,
    ("torch._utils", "_rebuild_parameter"): _plain_tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): _plain_tensor,
    ("torch._tensor", "_rebuild_from_type_v2"): _tensor_of_subclass,
}


class _Unpickler(pickle.Unpickler):
    """Imports nothing. torch wraps it, and itself supplies the types of storage."""

    def find_class(self, module: str, name: str) -> Any:
        # A file can set attributes on whatever it is handed, so each object is one of its own.
        if function := _CALLABLE.get((module, name)):
            return partial(function)
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return SimpleNamespace(dtype=torch.uint8)
        return type("Unloaded", (Unloaded,), {"__module__": "builtins"})  # so that torch seeks no source


def _load(file: IO[bytes], **options: Any) -> Any:
    return _Unpickler(file, **options).load()


def load_tensors(path: Path) -> Any:
    """The file's tensors, in their dicts and lists, with `Unloaded` in place of any other object."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise ValueError("a TorchScript archive holds code, and is not loaded")
    elif tarfile.is_tarfile(path):
        raise ValueError("a tar archive is not loaded")
    with warnings.catch_warnings(action="ignore"):  # about pickle protocols and the source of stand-ins
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # it names something that torch does not allow
            reader = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_load)
            return torch.load(path, map_location="cpu", weights_only=False, pickle_module=reader)
