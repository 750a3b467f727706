"""Pictures of a run and of a search. None is shown or saved, and each single plot takes `ax=`.

They need Matplotlib, which the `plots` extra installs.
"""

from keras_adacomp.plots.search import plot_hyperparameters, plot_search, plot_search_progress
from keras_adacomp.plots.training import plot_rate_search, plot_run

__all__ = [
    "plot_hyperparameters",
    "plot_rate_search",
    "plot_run",
    "plot_search",
    "plot_search_progress",
]
