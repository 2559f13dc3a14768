"""The private server of `oacbm teach`. docs/own-data.md#privacy says what it refuses."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import fastapi
import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException

from oacbm_mm.errors import UserError
from oacbm_mm.explain.report import page_script, templates
from oacbm_mm.teaching import views
from oacbm_mm.teaching.edits import Edit
from oacbm_mm.teaching.session import Session

LOOPBACK = "127.0.0.1"
MAX_BODY = 64 * 1024
_SCRIPTS = "data wording picture teach_server teach_cards teach_parts teach_lists teach"
_SIDES = {"small": 240, "large": 1024}


def listen(port: int) -> socket.socket:
    """Take a port of the loopback address, or with 0 any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(
            f"Cannot listen on port {port}: {cause}. Give another --port, or 0 for any free one."
        ) from None


def make_server(session: Session, listener: socket.socket) -> tuple[uvicorn.Server, str]:
    """Give the server, to be run on `listener`, and the address that holds its token."""
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        make_app(session, token), log_level="warning", proxy_headers=False, ws="none"
    )
    return uvicorn.Server(config), f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"


def make_app(session: Session, token: str) -> FastAPI:
    app, script = FastAPI(openapi_url=None), page_script(_SCRIPTS)
    page = templates().get_template("teach.html").render(script, data=session.photos.source.path)
    headers = {
        "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src 'self' data:; "
        f"style-src 'unsafe-inline'; script-src 'sha256-{script['script_hash']}'; "
        "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, token) or await go_on(request)
        response.headers.update(headers)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.get("/")
    def index() -> Response:
        return HTMLResponse(page)

    _add_routes(app, session)
    _add_messages(app)
    return app


def _refusal(request: Request, token: str) -> Response | None:
    """Any port may be in Host, since SSH forwards from another."""
    host, given = request.headers.get("host", ""), request.query_params.get("token", "")
    if (host.rpartition(":")[0] or host).lower() not in (LOOPBACK, "localhost"):
        return _message(403, f"This server answers only as {LOOPBACK} or localhost.")
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return _message(403, "This server answers only its own page.")
    if not secrets.compare_digest(given.encode(), token.encode()):
        return _message(403, "The token is wrong. Open the address that `oacbm teach` printed.")
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or int(length) > MAX_BODY:
        return _message(413, f"A request must state its length, of at most {MAX_BODY} bytes.")
    return None


def _add_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/status")
    def status() -> Any:
        return views.status(session)

    @app.get("/api/vocabulary")
    def vocabulary() -> Any:
        with session.lock:
            return views.vocabulary(session)

    @app.get("/api/cards")
    def cards(query: Annotated[views.Query, fastapi.Query()]) -> Any:
        with session.lock:
            return views.cards(session, query)

    @app.get("/photos/{number}/{size}")
    def photo(number: int, size: Literal["small", "large"]) -> Response:
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(session.photos.jpeg(number, _SIDES[size]), 200, headers, "image/jpeg")

    @app.post("/api/edit")
    def edit(change: Annotated[Edit, Body(discriminator="kind")]) -> Any:
        with session.lock:
            session.edit(change)
        return status()

    @app.post("/api/undo")
    def undo() -> Any:
        with session.lock:
            session.undo()
        return status()

    @app.post("/api/save")
    def save() -> Any:
        session.worker.save()
        return status()


def _add_messages(app: FastAPI) -> None:
    @app.exception_handler(UserError)
    def mistake(_: Request, error: UserError) -> Response:
        return _message(400, str(error))

    @app.exception_handler(OSError)
    def not_written(_: Request, error: OSError) -> Response:
        return _message(507, f"That was not kept. {error.filename}: {error.strerror}.")

    @app.exception_handler(HTTPException)
    def unknown(request: Request, error: HTTPException) -> Response:
        return _message(error.status_code, f"{request.method} {request.url.path}: {error.detail}.")

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
            return _message(400, str(cause))
        return _message(400, f"The request's {first['loc'][-1]} is wrong: {first['msg']}.")


def _message(status: int, text: str) -> Response:
    return JSONResponse({"error": text.encode(errors="replace").decode()}, status)
