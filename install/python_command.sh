#!/bin/sh
# probe-worker and probe-fit of an installation. They run in the Python that has torch.
python=${PROBE_PYTHON:-python3}
self=$(readlink -f "$0")
packages=${self%/bin/*}/share/probe/python
if [ -d "$packages" ]; then export PYTHONPATH="$packages${PYTHONPATH:+:$PYTHONPATH}"; fi
if ! command -v "$python" >/dev/null; then
  echo "${self##*/}: there is no $python. Set PROBE_PYTHON to a Python that has torch." >&2
  exit 2
fi
# The filter keeps the working folder off the path, as -P does from Python 3.11 on.
exec "$python" -c "import sys; sys.path[:] = filter(None, sys.path)
from probe_install.commands import ${self##*/probe-} as main; main()" "$@"
