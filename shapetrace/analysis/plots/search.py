"""All the plots of one run."""

from collections.abc import Callable, Container

from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.plots.forecast import forecast_plot
from shapetrace.analysis.plots.pictures import attention_plots, image_plots
from shapetrace.analysis.plots.plot import Plot
from shapetrace.analysis.plots.series import (
    decomposition_plots,
    ranking_plots,
    recombination_plots,
    spectrum_plots,
)


def plots_of(ideas: Ideas, useful: Container[int], is_shown: Callable[[int], bool]) -> list[Plot]:
    """In the order run. `useful` has the tensors that reach the output, and `is_shown` is asked of ops."""
    graph = ideas.graph
    plots = [
        *filter(None, [forecast_plot(graph.glossary, useful)]),
        *decomposition_plots(graph, ideas.all),
        *recombination_plots(graph, ideas.all),
        *spectrum_plots(graph),
        *ranking_plots(graph),
        *attention_plots(graph, is_shown),
        *image_plots(graph),
    ]
    shown = [plot for plot in plots if plot.op is None or is_shown(plot.op)]
    return sorted(shown, key=lambda plot: -1 if plot.op is None else plot.op)
