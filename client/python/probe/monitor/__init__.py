"""Statistics of a whole training run, and alerts on them. See docs/monitor.md."""

from probe.monitor._conversion import csv2tensorboard_by_step
from probe.monitor._surveys import SurveyFinished
from probe.monitor._trainer_mon import TrainerMon

__all__ = ["SurveyFinished", "TrainerMon", "csv2tensorboard_by_step"]
