"""Keras 3 tools that take the cost out of choosing a learning rate."""

from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.loss_feed import LossFeed
from keras_adacomp.training.report import AdacompWarning
from keras_adacomp.training.two_phase import TwoPhase

__all__ = ["Adacomp", "AdacompWarning", "LossFeed", "TwoPhase"]
