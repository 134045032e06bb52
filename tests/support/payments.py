"""The example shop, with faults that a test can switch on."""

import threading
from collections import deque

from goalward.examples.shop import Shop

from .model_server import Hold


class Payments(Shop):
    """Each entry of `faults` meets one payment request: 502 or a Hold after it commits, 402 before."""

    request_queue_size = 256
    spares_repeats = False
    """Whether only the first request with a key meets a fault."""

    def __init__(self):
        super().__init__(0)
        self.RequestHandlerClass = type("Quiet", (self.RequestHandlerClass,), {"log_message": lambda *_: None})
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.keys, self.down = deque(), [], ()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def look_up(self, path):
        return (503, "down") if path.startswith(self.down) else super().look_up(path)

    def pay(self, key, order):
        is_spared = self.spares_repeats and key in self.keys
        self.keys.append(key)
        fault = self.faults.popleft() if self.faults and not is_spared else None
        if fault == 402:
            return 402, "declined"
        answer = super().pay(key, order)
        if isinstance(fault, Hold):
            fault.reached.set()
            fault.released.wait(120)
        return (502, "bad gateway") if fault == 502 else answer
