"""A TCP relay on loopback whose connections can be cut or stalled."""

from __future__ import annotations

import contextlib
import socket
import threading


class FlakyLink:
    """Use it as a context manager. What connects to `port` reaches `target` on 127.0.0.1."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._pairs: list[tuple[socket.socket, socket.socket]] = []
        # For each direction: to the server, and back.
        self._flowing = (threading.Event(), threading.Event())
        self.resume()

    def __enter__(self) -> FlakyLink:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _shut(self._listener)
        self._listener.close()
        self.cut()
        self.resume()

    def cut(self, every: int = 1) -> None:
        """Ends every n-th connection. Whatever a stall was holding is lost."""
        with self._lock:
            pairs = self._pairs[::every]
        for pair in pairs:
            _shut(*pair)

    def stall(self, to_server: bool = True, from_server: bool = True) -> None:
        for flowing, stalled in zip(self._flowing, (to_server, from_server), strict=True):
            if stalled:
                flowing.clear()

    def resume(self) -> None:
        for flowing in self._flowing:
            flowing.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.socket() as far:
            far.connect(("127.0.0.1", self._target))
            with self._lock:
                self._pairs.append((near, far))
            back = threading.Thread(target=_copy, args=(far, near, self._flowing[1]), daemon=True)
            back.start()
            _copy(near, far, self._flowing[0])
            back.join()
            with self._lock:
                self._pairs.remove((near, far))


def _shut(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, sink: socket.socket, flowing: threading.Event) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            flowing.wait()
            sink.sendall(data)
    _shut(source, sink)
