"""The private server of `oacbm teach`. docs/own-data.md#privacy says what it refuses."""

import html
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
from oacbm_mm.teaching import cards, views
from oacbm_mm.teaching.session import Edit, Session

LOOPBACK = "127.0.0.1"
MAX_BODY = 64 * 1024
_SCRIPTS = (
    "data wording picture teach_server teach_slips teach_cards "
    "teach_parts teach_concepts teach_classes teach_tree teach"
)
_OLD_TAB = (
    "This tab is from an earlier start of `oacbm teach`, or its token is wrong. "
    "Your answers are kept: open the address that it printed last."
)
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
        refusal = _refusal(request, token)
        response = _message(request, *refusal) if refusal else await go_on(request)
        response.headers.update(headers)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.get("/")
    def index() -> Response:
        return HTMLResponse(page)

    _add_routes(app, session)
    _add_messages(app)
    return app


def _refusal(request: Request, token: str) -> tuple[int, str] | None:
    """Give a status and its cause. Any port may be in Host, since SSH forwards from another."""
    host, given = request.headers.get("host", ""), request.query_params.get("token", "")
    if (host.rpartition(":")[0] or host).lower() not in (LOOPBACK, "localhost"):
        return 403, f"This server answers only as {LOOPBACK} or localhost."
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "This server answers only its own page."
    if not secrets.compare_digest(given.encode(), token.encode()):
        return 403, _OLD_TAB
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or int(length) > MAX_BODY:
        return 413, f"A request must state its length, of at most {MAX_BODY} bytes."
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
    def page(query: Annotated[cards.Query, fastapi.Query()]) -> Any:
        with session.lock:
            return cards.page(session, query)

    @app.get("/photos/{number}/{size}")
    def photo(number: int, size: Literal["small", "large"]) -> Response:
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(session.photos.jpeg(number, _SIDES[size]), 200, headers, "image/jpeg")

    @app.post("/api/edit")
    def edit(change: Annotated[Edit, Body(discriminator="kind")]) -> Any:
        with session.lock:
            return {"done": session.edit(change)} | status()

    @app.post("/api/undo")
    def undo() -> Any:
        with session.lock:
            return {"done": session.undo()} | status()

    @app.post("/api/redo")
    def redo() -> Any:
        with session.lock:
            return {"done": session.redo()} | status()

    @app.post("/api/save")
    def save() -> Any:
        session.worker.save()
        return status()


def _add_messages(app: FastAPI) -> None:
    @app.exception_handler(UserError)
    def mistake(request: Request, error: UserError) -> Response:
        return _message(request, 400, str(error))

    @app.exception_handler(OSError)
    def not_written(request: Request, error: OSError) -> Response:
        return _message(request, 507, f"That was not kept. {error.filename}: {error.strerror}.")

    @app.exception_handler(HTTPException)
    def unknown(request: Request, error: HTTPException) -> Response:
        text = f"{request.method} {request.url.path}: {error.detail}."
        return _message(request, error.status_code, text)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
            return _message(request, 400, str(cause))
        return _message(request, 400, f"The request's {first['loc'][-1]} is wrong: {first['msg']}.")


def _message(request: Request, status: int, text: str) -> Response:
    """Answer a browser's tab with the sentence alone, and a script with JSON."""
    text = text.encode(errors="replace").decode()
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"error": text}, status)
    head = '<!doctype html><meta name="viewport" content="width=device-width"><title>Teach</title>'
    return HTMLResponse(f"{head}<p>{html.escape(text)}</p>", status)
