"""The parts of a recorded argument or result, named as a caller reaches them, for findings and `diff`."""

from collections.abc import Iterator

from shapetrace.records.schema import Run, Value, tensor_in, tensors_in


def fields_of(value: Value) -> dict[str, Value] | None:
    return value.get("fields") if type(value) is dict else None


def field_name(name: str, owner: Value, key: str) -> str:
    is_dict = owner["object"].lower().endswith("dict")
    return f"{name}[{key if key.isdecimal() else repr(key)}]" if is_dict else f"{name}.{key}"


def leaves_of(name: str, value: Value) -> Iterator[tuple[str, Value]]:
    """Each tensor or plain value inside a value, with the expression that reaches it."""
    if type(value) is list:
        for place, item in enumerate(value):
            yield from leaves_of(f"{name}[{place}]", item)
    elif (fields := fields_of(value)) is not None:
        for key, item in fields.items():
            yield from leaves_of(field_name(name, value, key), item)
    else:
        yield name, value


def inputs_by_name(run: Run) -> dict[str, int]:
    """The model's input tensors: `x`, `batch['mask']`."""
    arguments = run.calls[0].arguments if run.calls else {}
    inputs = {}
    for name, tensors in run.inputs.items():
        if list(tensors_in(arguments.get(name))) == tensors:
            leaves = leaves_of(name, arguments.get(name))
            inputs.update({path: tensor for path, leaf in leaves if (tensor := tensor_in(leaf)) is not None})
        else:  # several calls were recorded, or a wrapper took the arguments under other names
            inputs.update({name + f"[{n}]" * (len(tensors) > 1): tensor for n, tensor in enumerate(tensors)})
    return inputs
