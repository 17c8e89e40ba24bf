"""A page that holds the value panels' script and nothing else of a report."""

import json

from shapetrace.report.html import asset
from shapetrace.report.scripts import script
from shapetrace.report.wording import Wording

# Stands in for the report's state.
MOUNT = """
function mount(values) {
  DATA.values = values;
  const element = add(document.body, "div", "values");
  let [slice, held] = [{}, null];
  const panel = new Panel(element, values.panels[0], (chosen, cell) => {
    [slice, held] = [{ ...slice, ...chosen }, cell === undefined ? held : cell];
    panel.show(slice, held);
  });
  panel.show(slice, held);
  return element;
}"""


def write_panel_page(folder):
    data = json.dumps({"words": dict(Wording("en").table("values"))})
    path = folder / "index.html"
    path.write_text(
        f"<!doctype html><meta charset=utf-8><style>{asset('values.css')}</style><body>"
        f"<script type=application/json id=data>{data}</script>"
        f"<script>{script('values/panel.js')}{MOUNT}</script>",
        "utf-8",
    )
    return path


def mount(page, book):
    page.evaluate("(text) => { mount(JSON.parse(text)); }", json.dumps(book.data(), allow_nan=False))
    return page
