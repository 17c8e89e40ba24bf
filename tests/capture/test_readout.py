"""Values that are read straight from a tensor's memory are those that torch gives."""

import pytest
import torch

import shapetrace
from shapetrace.capture.tensors import samples
from shapetrace.capture.tensors.readout import read_out

LAYOUTS = {
    "contiguous": lambda x: x,
    "offset": lambda x: x[1:],
    "permuted": lambda x: x.permute(2, 0, 1),
    "stepped": lambda x: x[:, 1::2, ::3],
    "expanded": lambda x: x[:, :1].expand(-1, 4, -1),
    "overlapping": lambda x: x.as_strided((4, 6, 7), (7, 7, 1)),
    "with gaps": lambda x: x[:, :3].transpose(0, 2),
    "conjugate": lambda x: x.conj(),
    "negated": lambda x: x.conj().imag if x.is_complex() else x,
}
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool, torch.cfloat]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_and_statistics_are_torchs(layout, dtype):
    numbers = torch.arange(4 * 6 * 7).reshape(4, 6, 7) % 23 - 9
    tensor = LAYOUTS[layout]((numbers * (1 + 2j) if dtype.is_complex else numbers).to(dtype))
    shape = tuple(tensor.shape)
    assert read_out(tensor, shape, shape).array().tolist() == tensor.tolist()
    corner = read_out(tensor, shape, (2, 3, 2), True)
    assert corner.array().tolist() == tensor[:2, :3, :2].tolist()
    cells = (tensor.abs() if tensor.is_complex() else tensor).double()
    expected = [cells.min().item(), cells.max().item(), cells.mean().item()]
    assert [corner.stats.min, corner.stats.max, corner.stats.mean] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat], ids=str)
@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -float("inf")])
def test_statistics_leave_out_what_is_not_finite(odd, dtype):
    stats = read_out(torch.tensor([1.0, odd, 3.0], dtype=dtype), (3,), (1,), True).stats
    assert (stats.min, stats.max, stats.mean) == (1, 3, 2)
    assert (stats.has_nan, stats.has_inf) == (odd != odd, odd == odd)


def test_a_tensor_can_still_be_resized_and_is_not_read_once_freed():
    tensor = torch.ones(5)
    read_out(tensor, (5,), (2,), True)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        read_out(tensor, (5,), (5,))


def test_a_sparse_output_keeps_its_corner_late_in_the_budget(monkeypatch):
    x = torch.ones(1, 60, 60)
    monkeypatch.setattr(samples, "BUDGET_BYTES", 2 * x.nbytes)
    [output] = shapetrace.trace(lambda x: x.to_sparse(), x).outputs
    assert output.sample.shape == (1, 12, 12) and output.sample.all()
