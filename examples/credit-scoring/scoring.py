"""Keeps the clients' exchange keys, and tells the lender their scores."""

import json
import os
from pathlib import Path

from wit_world import exports
from wit_world.imports import types

import web

KEYS = Path("/data/keys")


class IncomingHandler(exports.IncomingHandler):
    def handle(self, request: types.IncomingRequest, out: types.ResponseOutparam) -> None:
        web.respond(out, *self.answer(web.read_request(request)))

    def answer(self, request: web.Request) -> tuple[int, bytes]:
        is_lender = request.caller == os.environ["LENDER"]
        match request.path.split("/")[1:]:
            case ["key"] if not is_lender:
                keep(request.caller, request.body.strip())
                return 200, b"the key is kept\n"
            case ["score", client] if is_lender and client in os.listdir(KEYS):
                return 200, sign(f"{client} scores {score(positions(client))}".encode())
        return 404, b"there is no such thing for you\n"


def keep(client: str, key: bytes) -> None:
    """Returns once the key would survive a crash."""
    with open(KEYS / f"{client}.new", "wb") as file:
        file.write(key)
        file.flush()
        os.fsync(file.fileno())
    os.rename(KEYS / f"{client}.new", KEYS / client)


def positions(client: str) -> list[dict[str, int]]:
    key = (KEYS / client).read_text()
    status, _, body = web.get(f"{os.environ['EXCHANGE']}/positions", {"x-api-key": key})
    if status != 200:
        raise ValueError(f"the exchange answered {status}")
    return json.loads(body)


def score(positions: list[dict[str, int]]) -> int:
    """From 300 to 850, by the share of the holdings that is not borrowed."""
    held = sum(position["value"] for position in positions)
    owed = sum(position["borrowed"] for position in positions)
    return 300 + 550 * max(held - owed, 0) // max(held, 1)


def sign(text: bytes) -> bytes:
    with open("/dev/cloister/attestation/sign", "r+b", buffering=0) as module:
        module.write(text)
        return module.read()
