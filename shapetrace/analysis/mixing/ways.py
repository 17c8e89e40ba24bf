"""The run's origins as data, with which `templates/scripts/values/follow.js` follows a cell across calls.

Most tensors need only the route of their op, which `Following` holds. This adds the rest:

    order      the vertices that have a source, each after its own
    instead    a route in place of the op's, where a mask discards terms or a view was written; 0 for none
    others     by vertex, `[whole, steering]`: the vertices of which it reads all
    shapes     of the tensors among those
    bounded    the tensors at which a mask may discard terms that are followed all the same
"""

from typing import Any

from shapetrace.analysis.cells.following import Following
from shapetrace.analysis.mixing.reads import may_discard_more, values_for
from shapetrace.analysis.mixing.structure import Structure

MAX_VERTICES = 12_000  # in a longer run a cell is followed only within its step


def has_ways(structure: Structure) -> bool:
    return len(structure.origins) <= MAX_VERTICES


def ways_through(structure: Structure, following: Following) -> dict[str, Any]:
    """It adds the routes to `following`."""
    run, origins, masks = structure.run, structure.origins, structure.masks()
    order, instead, others = [], dict[int, Any](), {}
    for vertex, origin in origins.items():
        if not origin.parents:
            continue
        order.append(vertex)
        if origin.whole or origin.steering:
            others[vertex] = origin.whole, origin.steering
        if (rule := origin.rule) is None:
            instead[vertex] = 0
        elif (accesses := masks.accesses(rule, origin)) != rule.formula.accesses() or rule.bound is None:
            values = values_for(run, masks, rule, origin)
            instead[vertex] = following.route(rule.formula, accesses, origin.tensors, values)
        elif origin.op is not None:
            following.add(run.ops[origin.op], origins.place_of(vertex))
    whole = {*origins.choosers, *(parent for both in others.values() for side in both for parent in side)}
    return {
        "order": order,
        "instead": instead,
        "others": others,
        "shapes": {id: run.tensors[id].shape for id in sorted(whole) if id >= 0},
        "bounded": [vertex for vertex in order if may_discard_more(structure, vertex)],
        "outputs": run.outputs,
        "choosers": origins.choosers,
    }
