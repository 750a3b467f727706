"""Hyperparameter search with Lipschitz bandits, for KerasTuner."""

from .loading import search_report
from .loss_area import LossArea
from .oracles import BLiEOracle, ZoomingOracle
from .report import SearchReport, SearchWarning
from .tuner import ZoomingTuner

__all__ = [
    "BLiEOracle",
    "LossArea",
    "SearchReport",
    "SearchWarning",
    "ZoomingOracle",
    "ZoomingTuner",
    "search_report",
]
