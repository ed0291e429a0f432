"""Searches and studies. Nothing imported here loads Keras, so that workers can start first."""

from kcnn.tuning.hypermodels import track
from kcnn.tuning.search_result import SearchResult
from kcnn.tuning.searches import search
from kcnn.tuning.studies import study
from kcnn.tuning.study_result import StudyResult

__all__ = ["SearchResult", "StudyResult", "search", "study", "track"]
