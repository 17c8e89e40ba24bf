import random
from itertools import pairwise

import pytest
from oracles.figure_drawing import drawing_faults

from shapetrace.report.diagrams.diagram import TextLine
from shapetrace.report.diagrams.figure.geometry import Geometry
from shapetrace.report.diagrams.figure.parts import FigureArrow, FigureBox, FigureDiagram, FigureFrame
from shapetrace.report.diagrams.svg import to_svg


def box(name, kind="layer", shape=""):
    return FigureBox(name, kind, [TextLine("+" if kind == "join" else name, "title")], shape=shape)


def diagram_of(paths, frames=()):
    """From "a b c, a c". A name that begins with + is a sum."""
    paths = [path.split() for path in paths.split(",")]
    pairs = dict.fromkeys(pair for path in paths for pair in pairwise(path))
    names = sorted({name for path in paths for name in path}, key=lambda name: name.lstrip("+"))
    boxes = [box(name, "join" if name[0] == "+" else "layer") for name in names]
    frames = [FigureFrame(f"f{place}", "frame", inside.split(), []) for place, inside in enumerate(frames)]
    return FigureDiagram("figure", "", boxes, [FigureArrow(*pair) for pair in pairs], frames)


def centres(diagram):
    return {name: area.centre for name, area in Geometry(diagram).boxes.items()}


def random_frames(draw, names, depth):
    """Frames around stretches of the boxes, and the boxes that are in none of them."""
    frames, loose, place = [], [], 0
    while place < len(names):
        length = draw.randint(2, 9) if depth and draw.random() < 0.2 else 1
        if length > 1:
            inner, own = random_frames(draw, names[place : place + length], depth - 1)
            frames.append(
                FigureFrame(f"f{depth}{names[place]}", "Frame" * draw.randint(1, 4), own, inner, "×2")
            )
        else:
            loose.append(names[place])
        place += length
    return frames, loose


def random_diagram(seed):
    draw = random.Random(seed)
    names = [f"n{place}" + "x" * draw.randint(0, 16) for place in range(draw.randint(3, 36))]
    boxes, arrows = [], {}
    for place, name in enumerate(names):
        count = draw.choice([0, 1, 1, 1, 1, 1, 1, 2, 2, 3]) if place else 0
        for _ in range(count):
            source = names[max(place - draw.choice([1, 1, 1, 1, 2, 2, 3, 5, 12]), 0)]
            label = [TextLine(draw.choice(["trend", "rest"]), "note")] * (len(source) % 7 == 0)
            arrows[source, name] = FigureArrow(source, name, label)
        kind = "join" if count > 1 and draw.random() < 0.6 else "layer"
        boxes.append(box(name, kind, "(B, seq_len, d_model)" * (draw.random() < 0.3)))
    return FigureDiagram("figure", "", boxes, list(arrows.values()), random_frames(draw, names, 2)[0])


@pytest.mark.parametrize("seed", range(80))
def test_nothing_overlaps_in_a_random_figure(seed):
    diagram = random_diagram(seed)
    assert drawing_faults(to_svg(diagram), diagram) == []


def test_the_main_path_is_straight_and_a_residual_passes_beside_it():
    diagram = diagram_of("a b c +d e, a +d", ["b c +d"])
    geometry = Geometry(diagram)
    assert len({area.centre[0] for area in geometry.boxes.values()}) == 1
    residual, frame = geometry.routes[-1], geometry.frames["f0"]
    assert frame.left < min(x for x, _ in residual) < geometry.boxes["b"].left
    assert residual[-1] == (geometry.boxes["+d"].left, geometry.boxes["+d"].centre[1])


def test_like_streams_stand_evenly_side_by_side():
    at = centres(diagram_of("a b c +f, a d e +f"))
    assert at["b"][1] == at["d"][1] and at["b"][0] == at["c"][0] < at["d"][0] == at["e"][0]
    assert at["a"][0] == at["+f"][0] == pytest.approx((at["b"][0] + at["d"][0]) / 2)


def test_an_encoder_stands_to_the_left_of_its_decoder():
    at = centres(diagram_of("a b c d e, f g h i j k, e h", ["b c d e", "g h i j"]))
    assert at["b"][1] == at["g"][1] and at["b"][0] < at["g"][0]


def test_a_long_chain_continues_in_a_second_column():
    at = centres(diagram_of(" ".join(f"n{place:02}" for place in range(30))))
    assert at["n00"][1] == at["n15"][1] and at["n00"][0] < at["n15"][0]


def test_the_way_out_of_a_frame_stays_free_for_the_main_path():
    at = centres(diagram_of("a b c e f g +h, c d +h", ["b c d"]))
    assert at["c"][0] == at["e"][0] != at["d"][0]


def test_an_arrow_to_streams_inside_a_frame_comes_down_its_middle():
    geometry = Geometry(diagram_of("a b +d, a c +d", ["b c +d"]))
    assert all(y > geometry.frames["f0"].top for x, y in geometry.routes[0] if x != geometry.routes[0][0][0])


def routes_of(paths, framed):
    diagram = diagram_of(paths, [framed])
    return {
        arrow.source + arrow.target: route for arrow, route in zip(diagram.arrows, Geometry(diagram).routes)
    }


def test_a_fork_leaves_its_own_arrow_and_not_one_beside_it():
    routes = routes_of("a b c e f g, d e, d g", "e f g")
    assert routes["dg"][0][0] == routes["de"][-1][0] != routes["ce"][-1][0]


def test_an_arrow_steps_aside_for_one_that_turns_onto_its_line():
    routes = routes_of("a c d, a e, b c", "d e")
    assert abs(routes["bc"][0][0] - routes["ae"][-1][0]) > 4


def test_a_residual_leaves_its_arrow_where_that_comes_down_an_inner_frame():
    diagram = diagram_of("a b +d +e, a c +d, a +e")
    inner = FigureFrame("inner", "frame", ["b", "c", "+d"], [])
    diagram.frames.append(FigureFrame("outer", "frame", ["+e"], [inner]))
    geometry = Geometry(diagram)
    assert geometry.routes[-1][0][0] == geometry.routes[0][0][0] != geometry.boxes["b"].centre[0]


def loose_starts(diagram):
    """The arrows that begin neither at their box nor on another arrow from it."""
    geometry = Geometry(diagram)
    arrows = list(zip(diagram.arrows, geometry.routes))
    for arrow, ((x, y), *_) in arrows:
        area = geometry.boxes[arrow.source]
        places = [((area.left, area.top), (area.right, area.bottom))]
        for other, route in arrows:
            places += pairwise(route) if other is not arrow and other.source == arrow.source else ()
        spans = (map(sorted, zip(*ends)) for ends in places)
        if not any(x1 - 1 < x < x2 + 1 and y1 - 1 < y < y2 + 1 for (x1, x2), (y1, y2) in spans):
            yield arrow.source, arrow.target


@pytest.mark.parametrize("seed", range(80))
def test_no_arrow_starts_in_empty_space(seed):
    assert list(loose_starts(random_diagram(seed))) == []
