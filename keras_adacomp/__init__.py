"""Keras 3 tools that take the cost out of choosing a learning rate."""

from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.find_learning_rate import find_learning_rate
from keras_adacomp.training.loss_feed import LossFeed
from keras_adacomp.training.relative_muon import RelativeMuon
from keras_adacomp.training.report import AdacompWarning
from keras_adacomp.training.run_trace import RunTrace
from keras_adacomp.training.two_phase import TwoPhase
from keras_adacomp.tuning import BLiEOracle, LossArea, ZoomingOracle, ZoomingTuner

__all__ = [
    "Adacomp",
    "AdacompWarning",
    "BLiEOracle",
    "LossArea",
    "LossFeed",
    "RelativeMuon",
    "RunTrace",
    "TwoPhase",
    "ZoomingOracle",
    "ZoomingTuner",
    "find_learning_rate",
]
