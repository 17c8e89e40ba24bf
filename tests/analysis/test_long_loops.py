"""Loops that read values in every round: linear work, and the same paths as with an edge per escape."""

import cProfile
import pstats
import tracemalloc

import networkx as nx
import pytest
from oracles.escaping_loops import LOOPS, series_of

import shapetrace
from shapetrace.analysis.dataflow import graph, junctions
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.result import Trace

every_loop = pytest.mark.parametrize("name", LOOPS)


def traced(name, rounds, seed=0):
    return shapetrace.trace(LOOPS[name], series_of(rounds, seed))


def page_arrows(run):
    flow = Dataflow(run)
    outline = Outline(flow.tree)
    steps = [step for page in outline.pages for step in PageGraph(flow, outline, page.call).steps.all]
    return sum(len(step.inputs) for step in steps)


def work(action):
    """Function calls and bytes."""
    tracemalloc.start()
    with cProfile.Profile() as profile:
        action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return pstats.Stats(profile).total_calls, peak


@every_loop
def test_edges_and_arrows_grow_with_the_rounds(name):
    short, long = traced(name, 60), traced(name, 360)
    growth = len(long.ops) / len(short.ops)
    assert long.graph.number_of_edges() < 1.25 * growth * short.graph.number_of_edges()
    assert page_arrows(long.run) < 1.25 * growth * page_arrows(short.run)


@pytest.mark.parametrize("name", ["running_total", "growing_list", "attributes"])
def test_comparing_takes_work_in_proportion_to_the_rounds(name):
    def comparing(rounds):
        runs = traced(name, rounds), traced(name, rounds, seed=1)
        return work(lambda: str(shapetrace.diff(*runs)))

    _, short, long = comparing(5), comparing(40), comparing(240)
    assert long[0] < 7.5 * short[0] and long[1] < 7.5 * short[1]


def ancestors(trace):
    """Per tensor and op, the tensors and ops that reach it."""
    found, dataflow = {}, trace.graph
    junction = {node for node, kind in dataflow.nodes(data="kind") if kind == "python"}
    for node in nx.topological_sort(dataflow):
        parents = dataflow.pred[node]
        found[node] = set(parents).union(*map(found.get, parents)) - junction
    return {node: before for node, before in found.items() if node not in junction}, junction


@every_loop
def test_junctions_change_no_path(name, monkeypatch):
    run = traced(name, 30).run
    paths, used = ancestors(Trace(run))
    for module in (junctions, graph):
        monkeypatch.setattr(module, "MAX_DIRECT", 10**9)
    assert ancestors(Trace(run)) == (paths, set())
    assert used or name == "moving_view"


def test_a_round_depends_on_earlier_rounds_only():
    trace = traced("growing_list", 30)
    reads, products = ([f"op{op.id}" for op in trace.ops if op.name == name] for name in ("item", "mul"))
    for place, product in enumerate(products):
        assert nx.ancestors(trace.graph, product).intersection(reads) == set(reads[: place + 1])


def test_the_graph_for_analysis_is_the_one_that_users_get():
    trace = traced("early_return", 30)
    flow = Dataflow(trace.run)
    assert nx.is_directed_acyclic_graph(flow.graph)
    assert flow.graph.number_of_edges() == trace.graph.number_of_edges()
    upstream = set(trace.run.outputs).union(*(nx.ancestors(flow.graph, t) for t in trace.run.outputs))
    assert flow.useful == upstream
