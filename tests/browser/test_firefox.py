"""The main paths through a report, a comparison and an index, in Firefox."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from tools import require

from shapetrace.cli import main

HERE = Path(__file__).parent


def test_the_main_paths_work_in_firefox(reports, tmp_path):
    firefox = shutil.which("firefox-esr")
    require(firefox, "firefox-esr is not on PATH")
    require((HERE / "node_modules" / "puppeteer-core").exists(), "run `make node-tools`")
    encoder, comparison, index = reports / "encoder", tmp_path / "comparison", tmp_path / "index"
    main(["diff", str(encoder), str(reports / "chinese"), "-o", str(comparison)])
    main(["index", str(encoder), str(reports / "dlinear"), "-o", str(index)])
    pages = [(folder / "index.html").as_uri() for folder in (encoder, comparison, index)]
    command = ["node", HERE / "firefox_reader.js", firefox, *pages]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)

    assert seen["errors"] == []
    opened, closed, after_back = seen["boxes"]
    assert closed < opened == after_back and seen["litArrows"] > 0
    assert seen["address"] == "#EncoderLayer.forward/step-3?call=2&cell=0,0&axis=seq_len"
    before_reload, after_reload = seen["worked"]
    assert before_reload == after_reload and before_reload.startswith("x[0, 0, 0] = ")
    assert seen["tops"][0] == pytest.approx(seen["tops"][1], abs=2)
    assert seen["calls"] == ["4 / 4 · attn_layers.1.decomp2", "2 / 2 · attn_layers.1", seen["calls"][0]]
    assert seen["found"] == "my_Layernorm.forward"
    assert seen["fractions"] and all(above < below for above, below in seen["fractions"])
    assert "LayerNorm" in seen["copied"] and "\\" in seen["copied"]
    assert len(seen["pairs"]) > 1 and all(left == right for left, right in seen["pairs"])
    by_name, by_size = seen["names"]
    assert by_name == by_size[::-1] and by_size[0] == "DLinear"
