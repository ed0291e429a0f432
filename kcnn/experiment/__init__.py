"""Recipes, and what can be done with one: describe it, train it, and evaluate its run."""

from kcnn.experiment.description import Cost, describe, measure
from kcnn.experiment.evaluation import evaluate
from kcnn.experiment.recipe import Recipe, start_fit, structure_of
from kcnn.experiment.stored import load_model
from kcnn.experiment.targets import resolve
from kcnn.experiment.training import TrainResult, train, train_recipe
from kcnn.training.metrics import objective_of

__all__ = [
    "Cost",
    "Recipe",
    "TrainResult",
    "describe",
    "evaluate",
    "load_model",
    "measure",
    "objective_of",
    "resolve",
    "start_fit",
    "structure_of",
    "train",
    "train_recipe",
]
