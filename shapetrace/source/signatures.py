"""Signatures of the user's functions, for every part of shapetrace that reads or binds parameters."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, ForwardRef

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        """As `inspect.signature`, but an annotation that cannot be evaluated comes back as its text.

        From Python 3.14, `inspect.signature` evaluates annotations, and so fails on a name that is imported
        under `TYPE_CHECKING`.
        """
        try:
            signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        except Exception:  # an annotation is any expression; a callable with no signature raises again below
            return inspect.signature(function, annotation_format=Format.STRING)
        parameters = [
            parameter.replace(annotation=parameter.annotation.__forward_arg__)
            if isinstance(parameter.annotation, ForwardRef)
            else parameter
            for parameter in signature.parameters.values()
        ]
        return signature.replace(parameters=parameters)

else:
    signature_of: Callable[[Callable[..., Any]], inspect.Signature] = inspect.signature
