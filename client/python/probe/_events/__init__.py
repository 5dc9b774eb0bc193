"""The events of a training job, for the monitor, grad_probe and `probe exec` to subscribe to.

Each file is the one place that knows how to learn of its event from torch. A watch is in place from
its construction until its `remove`.

`probe exec` loads `data_parallel`, `modules` and `optimizers` before probe itself, so those import
only torch and `_imports`.
"""
