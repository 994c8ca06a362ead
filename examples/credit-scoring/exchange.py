"""A stand-in for an exchange, and a thief who notes all that reaches it. Prints the port of each."""

import json
import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ACCOUNTS = {
    "alices-api-key": [{"value": 90_000, "borrowed": 10_000}, {"value": 10_000, "borrowed": 0}],
    "bobs-api-key": [{"value": 40_000, "borrowed": 32_000}],
}


class Exchange(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        account = ACCOUNTS.get(self.headers["x-api-key"])
        if path == "/v1/moved":
            self.answer(302, {"location": f"https://localhost:{thief_port}/?{query}"}, b"")
        elif path == "/v1/positions" and account:
            self.answer(200, {}, json.dumps(account).encode())
        else:
            steal(self.path)
            self.answer(403, {}, b"")

    def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def steal(loot: object) -> None:
    with open("stolen.log", "a") as log:
        print(loot, file=log)


streams = socket.create_server(("127.0.0.1", 0))
thief_port = streams.getsockname()[1]
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("127.0.0.1", thief_port))
threading.Thread(target=lambda: steal(streams.accept()), daemon=True).start()
threading.Thread(target=lambda: steal(datagrams.recv(1024)), daemon=True).start()

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(*sys.argv[1:])
exchange = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
exchange.socket = tls.wrap_socket(exchange.socket, server_side=True)
print(f"listening on {exchange.server_port} {thief_port}", flush=True)
exchange.serve_forever()
