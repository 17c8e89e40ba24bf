import pytest
import torch
from browser_models import Attention, ManyLayers, two_loops
from oracles.escaping_loops import running_total, series_of
from toys import toy

import shapetrace


def traced(model, *shape, axes=None):
    torch.manual_seed(0)
    return shapetrace.trace(model(), torch.randn(shape), axes=axes)


TRACES = {
    "dlinear": lambda: toy("dlinear"),
    "individual": lambda: toy("dlinear", individual=True),
    "encoder": lambda: toy("autoformer-encoder"),
    "autoformer": lambda: toy("autoformer"),
    "chinese": lambda: toy("autoformer-encoder", distil=True),
    "attention": lambda: traced(Attention, 2, 28, 8, axes={"x": ("B", "seq_len", "d_model")}),
    "loops": lambda: traced(lambda: two_loops, 2, 3),
    "long": lambda: shapetrace.trace(running_total, series_of(200, 0)),
    "layers": lambda: traced(ManyLayers, 2, 3),
}


class Reports:
    """`reports / name` is the folder of that report, which is written when a test first asks for it."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        if not (self.folder / name).exists():
            TRACES[name]().write(self.folder / name, lang="zh" if name == "chinese" else "en")
        return self.folder / name


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    return Reports(tmp_path_factory.mktemp("reports"))
