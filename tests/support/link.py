"""A TCP link on loopback that a test can stall or cut."""

import contextlib
import socket
import threading


class Link:
    def __init__(self, port):
        self._target, self._listener = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._flows, self._is_cut, self._sockets = threading.Event(), False, set()
        self._flows.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def stall(self):
        """Hold all bytes back, with the connections left open."""
        self._flows.clear()

    def cut(self):
        """Close every connection, and each new one."""
        self._is_cut = True
        self._close(*self._sockets)
        self._flows.set()

    def mend(self):
        self._is_cut = False
        self._flows.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket()
                self._sockets |= {near, far}
                if self._is_cut or far.connect_ex(self._target):
                    self._close(near, far)
                    continue
                for source, sink in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flows.wait()
                sink.sendall(data)
        self._close(source, sink)

    def _close(self, *sockets):
        for one in sockets:
            self._sockets.discard(one)
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
