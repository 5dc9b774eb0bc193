"""Opens the outputs that a config asks for."""

from pathlib import Path

from probe.monitor import _folders
from probe.monitor._alerts import AnomalyFile, set_aside_idle_ranks
from probe.monitor._config import Config
from probe.monitor._csv_output import CsvOutput
from probe.monitor._job import Job
from probe.monitor._readings import Output
from probe.monitor._server_output import ServerOutput
from probe.monitor._tensorboard_output import TensorBoardOutput


class Destination:
    """A rank keeps one folder and one file of alerts, whatever configs it goes through."""

    def __init__(self, base: Path, job: Job) -> None:
        self.base, self._job = base, job
        self.folder = _folders.new_folder(base, job.rank)
        self._continues = False
        self._anomalies: AnomalyFile | None = None
        self._cleared = False

    def clear_earlier_alerts(self, config: Config, writers: list[int]) -> None:
        """On every rank, after `open` on those that write. Raises OSError."""
        if not config.dump_alerts or self._cleared:
            return
        self._cleared = True
        # Only a rank that writes has looked for the run that it is to continue.
        if not (self._continues if self._job.rank in writers else config.append_output):
            set_aside_idle_ranks(self.base, self._job, writers)

    def open(self, config: Config) -> list[Output]:
        """Raises OSError."""
        rank, outputs = self._job.rank, list[Output]()
        if config.append_output and (
            earlier := _folders.earlier_folder(self.base, rank, config.append_output)
        ):
            self.folder, self._continues = earlier, True
        if config.format == "csv":
            outputs.append(CsvOutput(self.folder, config.ndigits, config.step_count_per_record))
        elif config.format == "tensorboard":
            outputs.append(TensorBoardOutput(self.folder, rank))
        if config.dump_alerts:
            self._anomalies = self._anomalies or AnomalyFile(self.base, self._job, self._continues)
            outputs.append(self._anomalies)
        if config.server is not None:
            config.server.route.chosen_ranks = config.module_ranks
            outputs.append(ServerOutput(config.server, self._job.chunks))
        return outputs
