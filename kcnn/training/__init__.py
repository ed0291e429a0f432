"""The one path that trains: options, augmentation, the fast step, the fit and its metrics."""

from kcnn.training.augmentation import Augmentation
from kcnn.training.fit import Fit
from kcnn.training.options import Training

__all__ = ["Augmentation", "Fit", "Training"]
