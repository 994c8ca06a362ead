"""Requests and responses of wasi:http, as plain functions."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types


@dataclass
class Request:
    path: str
    # Set by the runtime from the caller's key, so it can be relied on.
    caller: str
    body: bytes


def read_request(request: types.IncomingRequest) -> Request:
    caller = request.headers().get("cloister-caller")[0].decode()
    return Request(request.path_with_query() or "/", caller, read_body(request.consume()))


def respond(out: types.ResponseOutparam, status: int, content: bytes) -> None:
    response = types.OutgoingResponse(types.Fields())
    response.set_status_code(status)
    body = response.body()
    types.ResponseOutparam.set(out, Ok(response))
    with body.write() as stream:
        for start in range(0, len(content), 4096):
            stream.blocking_write_and_flush(content[start : start + 4096])
    types.OutgoingBody.finish(body, None)


def get(url: str, headers: dict[str, str]) -> tuple[int, dict[str, bytes], bytes]:
    """Raises `Err` if the runtime refuses, or the server cannot be reached."""
    parts = urlsplit(url)
    fields = types.Fields.from_list([(name, value.encode()) for name, value in headers.items()])
    request = types.OutgoingRequest(fields)
    request.set_scheme(types.Scheme_Https())
    request.set_authority(parts.netloc)
    request.set_path_with_query(f"{parts.path}?{parts.query}")
    with outgoing_handler.handle(request, None) as future:
        with future.subscribe() as ready:
            ready.block()
        result = future.get().value
    if isinstance(result, Err):
        raise result
    response = result.value
    return response.status(), dict(response.headers().entries()), read_body(response.consume())


def read_body(body: types.IncomingBody) -> bytes:
    content = b""
    with body, body.stream() as stream:
        try:
            while True:
                content += stream.blocking_read(1 << 16)
        except Err as error:
            if not isinstance(error.value, streams.StreamError_Closed):
                raise
            return content
