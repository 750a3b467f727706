"""Pictures of a run and of a search. Each function takes `ax=`, and never shows or saves.

They need Matplotlib, which the `plots` extra installs.
"""

from keras_adacomp.plots.search import plot_search, plot_search_progress
from keras_adacomp.plots.training import plot_rate_search, plot_run

__all__ = ["plot_rate_search", "plot_run", "plot_search", "plot_search_progress"]
