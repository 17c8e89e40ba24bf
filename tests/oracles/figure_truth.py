"""What a true figure must satisfy, checked against the run's dataflow with none of the figure's code.

Every used parameter is in a box, and every arrow is a real path. Every path between two boxes is shown,
follows from other arrows, or leads from one repeat of a frame to the next.
"""

from collections import Counter

import networkx as nx

MAX_BOXES = 36


def _vertices(box):
    return [f"op{op}" for op in box["ops"]] + box["tensors"]


def _next_boxes(flow, start, boxes_at, stops):
    """The boxes that values reach from these vertices without passing through the ops of another."""
    found, seen, waiting = set(), set(start), list(start)
    while waiting:
        vertex = waiting.pop()
        found.update(boxes_at.get(vertex, ()))
        if vertex not in stops or vertex in start:
            fresh = [after for after in flow.successors(vertex) if after not in seen]
            seen.update(fresh)
            waiting += fresh
    return found


def _reached(flow, start):
    return {vertex for layer in nx.bfs_layers(flow, list(start)) for vertex in layer}


def _parameter_faults(trace, figure):
    run = trace.run
    used = {run.tensors[t].label for op in run.ops for t in op.reads if run.tensors[t].kind == "parameter"}
    boxed = {path for _, paths in figure.nodes(data="parameters") for path in paths}
    yield from (f"{path} is in no box" for path in sorted(used - boxed))
    yield from (f"{path} is in a box, and was not used" for path in sorted(boxed - used))


def _path_faults(flow, figure):
    boxes = dict(figure.nodes(data=True))
    boxes_at = {}
    for name, box in boxes.items():
        for vertex in _vertices(box) if box["role"] != "input" else ():
            boxes_at.setdefault(vertex, []).append(name)
    stops = {f"op{op}" for box in boxes.values() for op in box["ops"]}
    repeated = {name for name, frame in figure.graph["frames"].items() if frame["repeat"] > 1}
    for name, box in boxes.items():
        if box["role"] == "output":
            continue
        start = set(_vertices(box))
        following, shown = _next_boxes(flow, start, boxes_at, stops) - {name}, nx.descendants(figure, name)
        for other in following - shown:
            # One repeat of a frame feeds the next.
            if repeated.isdisjoint(set(box["frames"]) & set(boxes[other]["frames"])):
                yield f"the path from {box['title']} to {boxes[other]['title']} is not shown"
        for other in set(figure.successors(name)) - following:
            if _reached(flow, start).isdisjoint(_vertices(boxes[other])):
                yield f"the arrow from {box['title']} to {boxes[other]['title']} is no path"


def truth_faults(trace, figure, most=MAX_BOXES):
    """Whatever is wrong with `figure`, which is a graph such as `trace.architecture`."""
    ops = Counter(op for _, ops in figure.nodes(data="ops") for op in ops)
    faults = [f"op {op} is in {count} boxes" for op, count in ops.items() if count > 1]
    faults += [f"{len(figure)} boxes"] * (len(figure) > most)
    faults += ["it has a cycle"] * (not nx.is_directed_acyclic_graph(figure))
    return [*faults, *_parameter_faults(trace, figure), *_path_faults(trace.graph, figure)]
