"""What a copy or a pickle of a monitored model has in place of the monitor's hooks.

Users' checkpoints name this file and this class, so neither may be renamed.
"""


class ModuleHook:
    def __call__(self, *_: object) -> None:
        pass
