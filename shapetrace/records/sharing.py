"""One object for all the equal parts of a stored run's records, which JSON would otherwise make anew."""

from typing import Any

from msgspec.json import encode

from shapetrace.records.schema import Call, Op, Tensor, Value


class Sharing:
    """Takes each record as it is read. Nothing changes the parts that it shares."""

    def __init__(self) -> None:
        self._parts: dict[Any, Any] = {}
        self._mappings: dict[int | bytes, Value] = {}  # by a tensor's id, or as JSON, where 1 is not 1.0
        self._no_keywords: dict[str, Value] = {}

    def _value(self, value: Value) -> Value:
        if type(value) is list:
            for place, item in enumerate(value):
                value[place] = self._value(item)
        elif type(value) is dict and len(value) == 1:
            if type(id := value.get("tensor")) is int:
                return self._mappings.setdefault(id, value)
            if b'"fields"' not in (text := encode(value)):  # an object's are yet to be put in order
                return self._mappings.setdefault(text, value)
        return value

    def call(self, call: Call) -> Call:
        one = self._parts.setdefault
        call.name, call.path = one(call.name, call.name), one(call.path, call.path)
        call.span, call.module = one(call.span, call.span), one(call.module, call.module)
        call.settings, call.doc = one(call.settings, call.settings), one(call.doc, call.doc)
        call.arguments = {name: self._value(value) for name, value in call.arguments.items()}
        call.result = self._value(call.result)
        call.bindings = [(visit, one(name, name), self._value(value)) for visit, name, value in call.bindings]
        return call

    def op(self, op: Op) -> Op:
        one = self._parts.setdefault
        op.name, op.span, op.action = one(op.name, op.name), one(op.span, op.span), one(op.action, op.action)
        self._value(op.args)
        op.kwargs = self._value(op.kwargs) or self._no_keywords
        return op

    def tensor(self, tensor: Tensor) -> Tensor:
        one = self._parts.setdefault
        tensor.shape, tensor.dtype = one(tensor.shape, tensor.shape), one(tensor.dtype, tensor.dtype)
        tensor.axes, tensor.names = one(tensor.axes, tensor.axes), one(tensor.names, tensor.names)
        if values := tensor.values:
            values.shape, values.dtype = one(values.shape, values.shape), one(values.dtype, values.dtype)
        return tensor
