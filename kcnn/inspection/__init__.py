"""Figures and measurements of any Keras model, and the reports that are made of them."""

from kcnn.inspection.charts import Chart
from kcnn.inspection.classes import (
    count_confusions,
    measure_calibration,
    plot_calibration,
    plot_class_scores,
    plot_confusion,
    score_classes,
)
from kcnn.inspection.comparisons import plot_differences, plot_options
from kcnn.inspection.curves import judge_fit, plot_learning_curves, plot_overlaid_curves
from kcnn.inspection.evidence import compute_grad_cam, plot_grad_cam
from kcnn.inspection.features import compute_feature_maps, plot_feature_maps
from kcnn.inspection.fields import measure_receptive_fields, plot_receptive_fields
from kcnn.inspection.filters import plot_filters
from kcnn.inspection.gradients import measure_gradient_norms, plot_gradient_norms
from kcnn.inspection.invariance import Response, measure_invariance, plot_changes, plot_invariance
from kcnn.inspection.mistakes import plot_mistakes, rank_mistakes
from kcnn.inspection.operators import (
    compute_frequency_response,
    compute_matrix,
    plot_frequency_response,
    plot_matrix,
)
from kcnn.inspection.probe import NotApplicableError
from kcnn.inspection.reports import Report, report
from kcnn.inspection.searches import (
    plot_effect,
    plot_front,
    plot_importance,
    plot_outcomes,
    plot_progress,
)
from kcnn.inspection.trials import measure_importance
from kcnn.inspection.values import plot_forecast, plot_horizon, plot_predictions

__all__ = [
    "Chart",
    "NotApplicableError",
    "Report",
    "Response",
    "compute_feature_maps",
    "compute_frequency_response",
    "compute_grad_cam",
    "compute_matrix",
    "count_confusions",
    "judge_fit",
    "measure_calibration",
    "measure_gradient_norms",
    "measure_importance",
    "measure_invariance",
    "measure_receptive_fields",
    "plot_calibration",
    "plot_changes",
    "plot_class_scores",
    "plot_confusion",
    "plot_differences",
    "plot_effect",
    "plot_feature_maps",
    "plot_filters",
    "plot_forecast",
    "plot_frequency_response",
    "plot_front",
    "plot_grad_cam",
    "plot_gradient_norms",
    "plot_horizon",
    "plot_importance",
    "plot_invariance",
    "plot_learning_curves",
    "plot_matrix",
    "plot_mistakes",
    "plot_options",
    "plot_outcomes",
    "plot_overlaid_curves",
    "plot_predictions",
    "plot_progress",
    "plot_receptive_fields",
    "rank_mistakes",
    "report",
    "score_classes",
]
