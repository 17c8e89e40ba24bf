"""`shapetrace index`, and its page in a browser and in VitePress."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from small_library import INPUT, model, shapetrace, write
from tools import build_site, serve_site
from toys import toy

from shapetrace import cli, load

TESTS = Path(__file__).parents[1]
AWKWARD = "<b>{{ a.b }} | *x* [y](z) $1$"


@pytest.fixture
def site(library, tmp_path):
    return shutil.copytree(library.site, tmp_path / "site")


def index(*arguments):
    return cli.main(["index", *map(str, arguments)])


def table(page):
    texts = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    titles, *rows = page.locator("#models tr").evaluate_all(texts)
    return {row[0].removesuffix(" figure"): dict(zip(titles[1:], row[1:])) for row in rows}


def test_the_table_has_each_models_numbers_and_verdicts(library, open_report):
    page = open_report(library.site)
    rows = table(page)
    assert list(rows) == ["A_Meddler", "Leaky", "net", "net-2", "Plain", "Summing"]
    assert rows["Summing"]["Parameters"] == f"{6 * 200 + 200:,}"
    assert rows["Summing"]["Multiply-adds"] == f"{2 * 4 * 6 * 200:,}"
    assert [rows[name]["Along T"] for name in ("Plain", "Summing")] == ["separate", "causal"]
    assert [rows[name]["Along B"] for name in ("Plain", "Leaky")] == ["separate", "mixed"]
    assert {row["Dead parameters"] for row in rows.values()} == {"not measured"}
    assert page.locator(".gallery svg").count() == 6
    for link in page.locator("a[href^='.']").evaluate_all("links => links.map(a => a.getAttribute('href'))"):
        assert (library.site / unquote(link)).is_file()
    assert page.locator("#failures tr").count() == 7
    assert page.locator("#failures a").all_inner_texts() == ["Raising"]


def test_the_table_sorts_by_number_and_keeps_its_order(site, open_report):
    toy("dlinear").write(site / "dlinear")  # it has no axis T
    index(site)
    page = open_report(site)
    page.click("th >> text=Along T")
    assert list(table(page))[-2:] == ["Summing", "DLinear"]
    page.click("th >> text=Along T")
    assert list(table(page))[::6] == ["Summing", "DLinear"]
    page.locator("th button", has_text="Parameters").first.press("Enter")
    numbers = [int(row["Parameters"].replace(",", "")) for row in table(page).values()]
    assert numbers == sorted(numbers) != sorted(numbers, key=str)
    order = list(table(page))
    page.reload()
    assert list(table(page)) == order


def test_on_a_phone_only_the_table_and_the_figures_scroll(library, open_report):
    page = open_report(library.site, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_saved_site_gives_the_index_that_its_run_gave(library, site):
    before = {name: (site / name).read_bytes() for name in ("index.html", "index.md")}
    for name in before:
        (site / name).unlink()
    assert index(*sorted(site.glob("[!.]*")), "--title", "Zoo") == 0
    assert before == {name: (site / name).read_bytes() for name in before}


def test_it_publishes_no_message_and_no_path(library):
    assert "hsifdrows" in library.out
    for file in [*library.site.glob("index.*"), *library.site.glob(".failed/*")]:
        assert not re.search(f"hsifdrows|{library.root.name}", file.read_text("utf-8"))


def test_it_needs_no_torch_and_reads_traces_of_the_release(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from shapetrace.cli import main; sys.exit(main())"
    traces = sorted((TESTS / "stored").glob("1-*.json"))
    command = [sys.executable, "-c", code, "index", *traces, "-o", tmp_path, "--lang", "zh"]
    subprocess.run(command, check=True, capture_output=True)
    page = (tmp_path / "index.md").read_text("utf-8")
    assert "序列分解" in page and "未测量" in page and "抛出了" in page


def test_a_damaged_trace_is_listed_and_the_rest_goes_on(site, capsys):
    file = site / "Plain" / "trace.json"
    file.write_bytes(file.read_bytes()[:2000])
    assert index(site) == 1 and "Plain" in capsys.readouterr().err
    page = (site / "index.md").read_text("utf-8")
    assert "`Plain/trace.json` | This trace cannot be read." in page and "[Leaky]" in page


def test_the_readers_words_stay_when_models_come_and_go(site):
    page, marker = site / "index.md", "<!-- shapetrace model-net "
    text = page.read_text("utf-8").replace(marker, f"On Leaky.\n\n{marker}")
    page.write_text(f"---\nlayout: doc\n---\n{text}", "utf-8")
    shutil.rmtree(site / "Plain")
    toy("dlinear").write(site / "dlinear")
    assert index(site, "--lang", "zh") == 0
    text = page.read_text("utf-8")
    assert text.startswith("---\nlayout: doc") and "Plain" not in text and "参数量" in text
    assert text.index("model-leaky") < text.index("On Leaky.") < text.index("model-net")
    assert not (site / "diagrams" / "plain.figure.svg").exists()


def test_words_on_a_model_that_is_gone_stay_under_its_name_until_it_returns(site, tmp_path):
    page, marker = site / "index.md", "<!-- shapetrace model-net "
    written = page.read_text("utf-8").replace(marker, f"On Leaky.\n\n{marker}")
    page.write_text(written, "utf-8")
    (site / "Leaky").rename(tmp_path / "away")
    index(site)
    above = page.read_text("utf-8").partition("On Leaky.")[0]
    assert above.rpartition("### ")[2].startswith("leaky") and "Leaky/" not in above
    (tmp_path / "away").rename(site / "Leaky")
    index(site, "--title", "Zoo")
    assert page.read_text("utf-8") == written


def test_dead_parameters_are_counted_where_they_were_measured(library, site, open_report):
    spare = model().replace("self.linear =", "self.spare = nn.Linear(1, 1)\n        self.linear =")
    write(site.parent, {"Spare.py": spare, "Whole.py": model()})
    shapetrace(site.parent, "run", "Spare.py", "Whole.py", *INPUT, "--backward", "-o", "site")
    page = open_report(site)
    page.click("th >> text=Dead parameters")
    dead = [(name, row["Dead parameters"]) for name, row in table(page).items()]
    assert dead[:3] == [("Whole", "0 of 2"), ("Spare", "2 of 4"), ("A_Meddler", "not measured")]


def test_it_replaces_no_page_of_the_readers_and_no_report(site, capsys):
    (site / "index.md").write_text("# My home page\n")
    assert index(site) == 0 and "index.new.md" in capsys.readouterr().err
    assert (site / "index.md").read_text() == "# My home page\n"
    assert "Leaky" in (site / "index.new.md").read_text("utf-8")
    cli.main(["diff", str(site / "net"), str(site / "net-2"), "-o", str(site / "both")])
    (site / "index.html").write_text("<h1>Mine</h1>")
    for folder in (site, site / "Plain", site / "both"):
        before = (folder / "index.html").read_bytes()
        assert index(site, "-o", folder) == 2 and (folder / "index.html").read_bytes() == before


def test_bad_input(tmp_path, capsys):
    assert index(tmp_path / "typo") == index(tmp_path) == 2
    assert "no trace.json" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_wikilinks_and_mermaid_blocks(site):
    index(site, "--wikilinks", "--mermaid-blocks")
    page = (site / "index.md").read_text("utf-8")
    assert "[[Leaky/notes/00-Overview]]" in page and page.count("```mermaid") == 6 and ".svg" not in page


def test_the_site_builds_in_vitepress_and_its_links_and_sidebar_lead_to_the_notes(site, capsys, browser):
    load(site / "Plain").write(site / "a b 模型=1+2", ["md"], title=AWKWARD)
    toy("dlinear").write(site / "without-notes")
    assert index(site, "--format", "md") == 0 and "no notes" in capsys.readouterr().err
    assert index(site, "--sidebar") == 0
    config = {"themeConfig": {"sidebar": json.loads(capsys.readouterr().out)}}
    (site / ".vitepress").mkdir()
    (site / ".vitepress" / "config.mjs").write_text(f"export default {json.dumps(config)};")
    build_site(site)
    with browser.new_page() as page:
        serve_site(page, site)
        page.goto("http://site.invalid/")
        assert AWKWARD in page.locator(".vp-doc td:first-child").all_text_contents()
        assert AWKWARD in page.locator(".VPSidebar .text").all_text_contents()
        assert max(row.bounding_box()["height"] for row in page.locator(".vp-doc tr").all()) < 120
        widths = page.locator(".vp-doc img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert len(widths) == 8 and all(widths)
        links = page.locator(".vp-doc td a:not([target]), .VPSidebar a")
        addresses = set(links.evaluate_all("links => links.map(link => link.href)"))
        assert len(addresses) == 1 + len(list(site.glob("*/notes/*.md")))
        for address in addresses:
            page.goto(address)
            page.wait_for_function("document.querySelector('#app').__vue_app__")
            assert page.locator(".vp-doc h1").count() == 1, address


def test_a_sidebar_starts_at_its_base_and_writes_nothing(site, capsys):
    (site / "index.html").unlink()
    assert index(site, "--sidebar", "--base", "/zoo/") == 0
    home, first, *_ = json.loads(capsys.readouterr().out)
    assert home == {"text": "Zoo", "link": "/zoo/index"} and not (site / "index.html").exists()
    assert (first["text"], first["link"]) == ("A_Meddler", "/zoo/A_Meddler/notes/00-Overview")
    assert [item["text"] for item in first["items"]] == [
        "Layer 0 — Model.forward",
        "Layer 1 — Linear.forward",
    ]


def test_no_single_report_or_comparison_replaces_an_index(site, capsys):
    before = sorted(site.iterdir()), (site / "index.html").read_bytes()
    for command in (["run", "dlinear"], ["render", site / "net"], ["diff", site / "net", site / "net-2"]):
        assert cli.main([*map(str, command), "-o", str(site)]) == 2
        assert "holds an index" in capsys.readouterr().err
    assert before == (sorted(site.iterdir()), (site / "index.html").read_bytes())
