"""Predicts a training step's peak memory by following what is alive at each moment of it."""

from stepwatch.model.memory.planner import predict
from stepwatch.model.memory.prediction import Prediction

__all__ = ["Prediction", "predict"]
