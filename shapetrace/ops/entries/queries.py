"""Calls that return no tensor: questions about one, and the ways that its values leave for Python."""

from shapetrace.ops.expressions import Operand
from shapetrace.ops.parameters import Data, Ignored
from shapetrace.ops.registry import Trait, Use, op

_QUESTIONS = """
    dim ndimension stride hash repr str dir data_ptr element_size storage_offset untyped_storage storage
    get_device register_hook retain_grad dlpack_device result_type is_contiguous is_floating_point is_complex
    is_conj is_neg is_inference is_signed is_pinned is_shared is_coalesced is_same_size is_set_to
    _set_grad_enabled _is_view has_names device reduce_ex
"""


@op("other", _QUESTIONS, use=Use.PASSIVE)
def question(*args: Data, **options: Data) -> None:
    """About a tensor, and never about its values."""


@op("other", "shape size numel nelement len", use=Use.SIZE)
def size(input: Operand, dim: int | None = None, *, decided_by: Data = None, axes: Data = None) -> None:
    """It is recorded only where values decided the size, and then says which."""


# `x.float()` converts a tensor, while `float(x)` leaves torch.
@op("other", "item tolist is_nonzero __bool__ __int__ __float__ __complex__", Trait.ESCAPES)
@op("other", "__index__", Trait.ESCAPES | Trait.CHOOSES)
def escape(input: Operand) -> None: ...


@op("other", "numpy array dlpack", Trait.ESCAPES | Trait.LENDS_MEMORY, wording="escape")
def lend(input: Operand, *args: Ignored, **options: Ignored) -> None: ...


@op("other", "contains equal format", Trait.ESCAPES, wording="escape")
def escape_with(input: Operand, other: Data) -> None: ...


@op("other", traits=Trait.ESCAPES, wording="escape")
def allclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> None: ...
