"""What a legible drawing of the figure must satisfy, read from its SVG with none of the figure's code."""

import re
from itertools import combinations, pairwise
from xml.etree.ElementTree import fromstring

MAX_WIDTH = 1050  # of a drawing whose 12 px text is still 11 px in the report at 1280 px

TEXT_FAULTS = """svg => {
  const faults = [], texts = [...svg.querySelectorAll("text")].filter(text => text.textContent);
  const box = element => element.getBoundingClientRect(), page = box(svg);
  const meet = (a, b, slack) => a.left + 1 < b.right && b.left + 1 < a.right
    && a.top + slack < b.bottom && b.top + slack < a.bottom;
  const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  const shapes = [...svg.querySelectorAll(".box > rect, .box > circle")];
  const points = [...svg.querySelectorAll(".arrow .line")].flatMap(line => {
    const matrix = line.getScreenCTM(), count = Math.ceil(line.getTotalLength() / 4);
    return Array.from({ length: count }, (_, n) => line.getPointAtLength(4 * n).matrixTransform(matrix));
  });
  for (const [place, text] of texts.entries()) {
    const area = box(text), own = shapes.find(shape => shape.parentNode === text.parentNode);
    const size = parseFloat(getComputedStyle(text).fontSize) * page.width / svg.viewBox.baseVal.width;
    const say = fault => faults.push(`${text.textContent} ${fault}`);
    if (size < 10.99) say(`is ${size.toFixed(1)} px`);
    if (!within(area, own ? box(own) : page)) say("sticks out");
    if (shapes.some(shape => shape !== own && meet(area, box(shape), 2))) say("lies on a box");
    if (texts.slice(place + 1).some(other => meet(area, box(other), 4))) say("lies on other text");
    const dots = points.map(({ x, y }) => ({ left: x, right: x, top: y, bottom: y }));
    if (dots.some(dot => meet(area, dot, 3))) say("lies on a line");
  }
  return faults;
}"""
"""A script for a browser, which knows how wide the text really is."""


def _groups(svg, kind):
    return [each for each in fromstring(svg).iter() if each.get("class", "").split()[:1] == [kind]]


def _area(group):
    shape = next(child for child in group if child.tag.endswith(("rect", "circle")))
    if shape.get("r"):
        x, y, radius = (float(shape.get(name)) for name in ("cx", "cy", "r"))
        return x - radius, y - radius, x + radius, y + radius
    x, y, width, height = (float(shape.get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def _meet(a, b, slack=0):
    return a[0] + slack < b[2] and b[0] + slack < a[2] and a[1] + slack < b[3] and b[1] + slack < a[3]


def _within(a, b):
    return a[0] >= b[0] and a[1] >= b[1] and a[2] <= b[2] and a[3] <= b[3]


def _segments(arrow):
    numbers = [float(number) for number in re.findall(r"-?[\d.]+", arrow[0].get("d"))]
    for (x1, y1), (x2, y2) in pairwise(zip(numbers[::2], numbers[1::2])):
        yield min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _run_together(a, b):
    """Whether two segments share more than a corner's length of one line."""
    across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return min(across, down) > -2 and max(across, down) > 8


def drawing_faults(svg, diagram):
    """Overlaps of boxes, frames and arrows. `diagram` says which boxes each arrow joins."""
    boxes, frames = ([_area(group) for group in _groups(svg, kind)] for kind in ("box", "frame"))
    arrows = [(arrow, list(_segments(group))) for arrow, group in zip(diagram.arrows, _groups(svg, "arrow"))]
    faults = ["boxes overlap" for a, b in combinations(boxes, 2) if _meet(a, b)]
    for a, b in [*combinations(frames, 2), *((frame, box) for frame in frames for box in boxes)]:
        faults += ["a frame cuts through a box or frame"] * (_meet(a, b) and not _within(b, a))
    for arrow, segments in arrows:
        if any(_meet(segment, box, 2) for segment in segments for box in boxes):
            faults.append(f"the arrow {arrow.source}-{arrow.target} runs through a box")
        if any(min(right - left, bottom - top) > 1 for left, top, right, bottom in segments):
            faults.append(f"the arrow {arrow.source}-{arrow.target} is slanted")
    for (one, its), (other, others) in combinations(arrows, 2):
        are_unrelated = one.source != other.source and one.target != other.target
        if are_unrelated and any(_run_together(a, b) for a in its for b in others):
            faults.append(
                f"the arrows {one.source}-{one.target} and {other.source}-{other.target} run together"
            )
    return faults


def size_of(svg):
    root = fromstring(svg)
    return int(root.get("width")), int(root.get("height"))
