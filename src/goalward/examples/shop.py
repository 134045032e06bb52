"""A shop for trying the refund example: orders, an archive, and a ledger that honours idempotency keys."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ORDERS = {"A-1042": 40.0, "B-7": 250.0}


class Shop(ThreadingHTTPServer):
    """The shop's HTTP server, on loopback. `ledger` holds its payments, by idempotency key."""

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.ledger: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def look_up(self, path: str) -> tuple[int, Any]:
        """Return the status and body for a GET: the ledger, or the order whose id ends the path."""
        if path == "/ledger":
            return 200, list(self.ledger.values())
        order = path.rpartition("/")[2]
        return (200, {"id": order, "amount": ORDERS[order]}) if order in ORDERS else (404, "no such order")

    def pay(self, key: str, order: dict[str, Any]) -> tuple[int, Any]:
        """Record a payment and return the status and body. A key that was seen before gets its first payment back."""
        with self._lock:
            payment = {"payment_id": f"pay-{len(self.ledger) + 1}", "order": order["id"], "amount": order["amount"]}
            return 200, self.ledger.setdefault(key, payment)


class _Handler(BaseHTTPRequestHandler):
    """Passes each GET to `Shop.look_up` and each POST to `Shop.pay`, and answers in JSON."""

    server: Shop

    def do_GET(self) -> None:
        self._answer(*self.server.look_up(self.path))

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(*self.server.pay(self.headers["Idempotency-Key"], order))

    def _answer(self, status: int, body: Any) -> None:
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    print(f"The shop is on http://127.0.0.1:8790 with the orders {ORDERS}; /ledger lists its payments.")
    with contextlib.suppress(KeyboardInterrupt):
        Shop(8790).serve_forever()
