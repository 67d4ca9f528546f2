"""The kinds of prediction. Each is a subclass of `Task`, in a module of its own."""

from cograph.tasks.base import Task
from cograph.tasks.classification import ClassificationTask
from cograph.tasks.forecasting import ForecastingTask
from cograph.tasks.imputation import ImputationTask
from cograph.tasks.multi_label import MultiLabelTask
from cograph.tasks.regression import RegressionTask
from cograph.tasks.self_supervised import SelfSupervisedTask
from cograph.tasks.supervised import SupervisedTask
from cograph.tasks.survival import SurvivalTask

__all__ = [
    "ClassificationTask",
    "ForecastingTask",
    "ImputationTask",
    "MultiLabelTask",
    "RegressionTask",
    "SelfSupervisedTask",
    "SupervisedTask",
    "SurvivalTask",
    "Task",
]
