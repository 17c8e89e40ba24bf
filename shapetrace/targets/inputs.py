"""Making the arguments of a model's forward from their specs."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from shapetrace.errors import UsageError
from shapetrace.records.schema import Run
from shapetrace.source.signatures import signature_of
from shapetrace.targets.input_hints import in_order, parts_of
from shapetrace.targets.messages import did_you_mean, some_of
from shapetrace.targets.series.data_file import DataFile
from shapetrace.targets.series.windows import Windows, data_windows, toy_windows
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec, axis_names, names_in, names_that_hold
from shapetrace.targets.tensor_files import read_tensor

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass
class Inputs:
    """The arguments for one call of a model, with the names of their axes. `make_inputs` fills it."""

    values: dict[str, Any] = field(default_factory=dict)  # by parameter name, or as `batch.mask` for a part
    axes: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # the names that `axes` use
    random: list[str] = field(default_factory=list)
    windows: Windows | None = None  # what a forecaster's inputs were cut from

    def arrange(self, model: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Positional arguments as far as there is no gap, then keywords."""
        parameters = forward_parameters(model)
        kwargs, args = by_parameter(self.values), []
        for name in kwargs.keys() - self.values.keys():
            kwargs[name] = parts_of(model, name).container(kwargs[name])
        for name, parameter in parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args += [kwargs.pop(key) for key in list(kwargs) if key not in parameters]
            elif name in kwargs and parameter.kind is not Parameter.KEYWORD_ONLY:
                args.append(kwargs.pop(name))
            else:
                break
        return tuple(args), kwargs

    def ids_in(self, run: Run) -> dict[str, int]:
        """The ids that a run has given the tensors."""
        ids = {name: iter(its) for name, its in run.inputs.items()}
        found = {name: next(ids.get(name.partition(".")[0], iter(())), None) for name in self.axes}
        return {name: it for name, it in found.items() if it is not None}


def by_parameter(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"batch.x": 1}` → `{"batch": {"x": 1}}`."""
    grouped: dict[str, Any] = {}
    for name, value in values.items():
        parameter, _, key = name.partition(".")
        grouped[parameter] = grouped.get(parameter, {}) | {key: value} if key else value
    return grouped


def forward_parameters(model: Any) -> dict[str, Parameter]:
    """The parameters with which a model, or an instance of a model class, is called."""
    is_class = isinstance(model, type)
    function = getattr(model, "forward", model.__call__ if is_class else model)
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):  # compiled code may have no signature
        return {"args": Parameter("args", Parameter.VAR_POSITIONAL)}
    return {parameter.name: parameter for parameter in parameters[is_class:]}


def model_name(model: Any) -> str:
    return getattr(model, "__name__", type(model).__name__)


def check_input_names(model: Any, specs: Mapping[str, Spec]) -> None:
    parameters = forward_parameters(model)
    names = [name for name, parameter in parameters.items() if parameter.kind not in VARIADIC]
    for whole_name, spec in specs.items():
        name, _, key = whole_name.partition(".")
        if key and name in specs:
            raise spec.error(f"{name} is given as a whole too. Leave out one of the two.")
        if key and key not in (parts := parts_of(model, name)).keys:
            # Code that the parameter is handed to may read other parts than `forward` does.
            hint = did_you_mean(key, [other for other in parts.keys if f"{name}.{other}" not in specs])
            if hint or parts.container is in_order:
                raise spec.error(f"{name} has no part {key!r}.{hint} It has: {some_of(parts.keys)}.")
        # Many models take **kwargs only to ignore them, so there a near miss still counts as a slip.
        hint = did_you_mean(name, [other for other in names if other not in specs])
        if name not in names and (hint or len(names) == len(parameters)):
            raise spec.error(f"{model_name(model)} has no input {name!r}.{hint} It takes: {some_of(names)}.")


def make_inputs(
    model: Any,
    usual: Mapping[str, Spec],
    given: Mapping[str, Spec],
    settings: Settings,
    seed: int,
    device: str,
    data: DataFile | None = None,
) -> Inputs:
    """The `given` inputs, and the `usual` ones for the other parameters. Series come from `data`, if any."""
    check_input_names(model, given)
    inputs = Inputs()
    specs = _in_order({**usual, **given}, model)
    loaded = {name: read_tensor(spec) for name, spec in specs.items() if spec.file}
    sizes = _sizes_in_force(usual, given, loaded, settings)
    float_dtype = _float_dtype(model)
    if data:
        if "enc_in" not in settings.read:
            data.check_channels(
                getattr(model, "enc_in", None), f"{model_name(model)} is built for that many."
            )
        inputs.windows = data_windows(usual, given, sizes, data)
    elif device != "meta":
        inputs.windows = toy_windows(specs, sizes, seed)
    cut = inputs.windows.arrays if inputs.windows else {}

    for name, spec in specs.items():
        if name in loaded:
            tensor = loaded[name]
            if tensor.dtype == torch.float64:  # NumPy's default, which few models share
                tensor = tensor.to(float_dtype)
            if spec.dims is None:
                usual_dims = usual[name].dims if name in usual else None
                spec = replace(spec, dims=names_that_hold(usual_dims or (), tuple(tensor.shape), sizes))
            elif spec.shape(sizes) != tensor.shape:
                raise spec.error(f"the file holds {tuple(tensor.shape)}, not {spec.shape(sizes)}.")
        elif spec.is_none:
            inputs.values[name] = spec.constant
            continue
        elif name in cut:
            tensor = torch.tensor(cut[name], dtype=getattr(torch, spec.dtype or "", float_dtype)).contiguous()
        else:
            # Each input has its own stream, so that overriding one leaves the others as they were.
            generator = torch.Generator().manual_seed(seed + zlib.crc32(name.encode()))
            dtype = getattr(torch, spec.dtype) if spec.dtype else float_dtype
            tensor = _random_tensor(spec, sizes, dtype, generator, device, lambda: _index_limit(model))
            if not spec.bounds or spec.bounds[0] != spec.bounds[1]:
                inputs.random.append(name)
        inputs.values[name] = tensor.to(device)
        inputs.axes[name] = axis_names(spec.dims or ())
        inputs.sizes |= {size: sizes[size] for dim in spec.dims or () if dim != "_" for size in names_in(dim)}
        settings.used.update(inputs.sizes, *map(names_in, spec.bounds or ()))

    _add_plain_arguments(model, inputs, settings)
    return inputs


def _in_order(specs: Mapping[str, Spec], model: Any) -> dict[str, Spec]:
    """The parts of a parameter as the source lists them, since it may unpack them."""
    wholes = dict.fromkeys(name.partition(".")[0] for name in specs if "." in name)
    parts = [f"{name}.{key}" for name in wholes for key in parts_of(model, name).keys]
    return {name: specs[name] for name in parts if name in specs} | dict(specs)


def _add_plain_arguments(model: Any, inputs: Inputs, settings: Settings) -> None:
    """Fill the parameters that are not tensors from the settings, and stop if any is left without a value."""
    missing = []
    for name, parameter in forward_parameters(model).items():
        if name in by_parameter(inputs.values) or parameter.kind in VARIADIC:
            continue
        if name in settings.given:
            inputs.values[name] = settings.read[name] = settings.given[name]
        elif parameter.default is Parameter.empty:
            missing.append(name)
    if missing:
        example = "B,seq_len,enc_in" if "seq_len" in settings.read else "B,16,8"
        options = " ".join(f"--input {name}=DIMS" for name in missing)
        raise UsageError(
            f"{model_name(model)} needs the input {' and '.join(missing)}. Add {options}, "
            f"where DIMS is a shape such as {example} or B,16:int64:0..100."
        )


def _sizes_in_force(
    usual: Mapping[str, Spec], given: Mapping[str, Spec], loaded: Mapping[str, Tensor], settings: Settings
) -> dict[str, Any]:
    """The settings, and the sizes that only a given input can tell: new names, and the batch size."""
    found: dict[str, int] = {}
    for name, spec in given.items():
        shape = tuple(map(str, loaded[name].shape)) if name in loaded else spec.dims or ()
        if name in loaded and spec.dims:
            found |= {dim: int(size) for dim, size in zip(spec.dims, shape) if dim.isidentifier()}
        elif name in usual and len(shape) == len(usual[name].dims or ()) and shape[0].isdecimal():
            found["B"] = int(shape[0])
    batch = {"B": found["B"]} if "B" in found else {}
    return found | settings.defaults | batch | settings.given


def _random_tensor(
    spec: Spec,
    sizes: Mapping[str, Any],
    dtype: torch.dtype,
    generator: torch.Generator,
    device: str,
    index_limit: Callable[[], int],
) -> Tensor:
    shape = spec.shape(sizes)
    continuous = dtype.is_floating_point or dtype.is_complex
    if spec.bounds:
        low, high = (spec.evaluate(bound, sizes) for bound in spec.bounds)
    else:
        low, high = 0, 2 if dtype == torch.bool or continuous else min(index_limit(), torch.iinfo(dtype).max)
    if low > high:
        raise spec.error(f"the range {low}..{high} is empty. Put the lower end first.")
    try:
        if device == "meta":
            return torch.empty(shape, dtype=dtype, device=device)
        if low == high:
            return torch.full(shape, low, dtype=dtype)
        if not continuous:
            return torch.randint(low, high, shape, dtype=dtype, generator=generator)
        if spec.bounds:
            values = torch.empty(shape, dtype=dtype).uniform_(low, high, generator=generator)
            return values.floor() if spec.is_whole else values
        return torch.randn(shape, dtype=dtype, generator=generator)
    except (RuntimeError, TypeError) as error:
        raise spec.error(f"cannot make this tensor: {str(error).splitlines()[0]}") from None


def _float_dtype(model: Any) -> torch.dtype:
    weights = model.parameters() if isinstance(model, nn.Module) else ()
    return next((weight.dtype for weight in weights if weight.is_floating_point()), torch.float32)


def _index_limit(model: Any) -> int:
    """Integers with no range stay below this, so that they are valid in any of the model's embeddings."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return min((int(m.num_embeddings) for m in modules if isinstance(m, nn.Embedding)), default=10)
