import asyncio
import functools
import os

from decisions import decision_as_json
from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import StreamingResponse
from penstock import Rules
from penstock.asgi import PenstockMiddleware


def header(scope, name):
    return dict(scope.get("headers", [])).get(name)


def variables(scope):
    return {"user": header(scope, b"var-user"), "plan": header(scope, b"var-plan")}


def limited(app):
    load = functools.cache(Rules)
    load(default := os.environ["RULES"].encode())

    async def choose(scope, receive, send):
        paths, inner = (header(scope, b"x-rules") or default).split(b","), app
        for path in reversed(paths):
            inner = PenstockMiddleware(inner, load(path), variables=variables)
        if scope.get("path") == "/metrics":
            inner = Response(load(paths[0]).metrics())
        await inner(scope, receive, send)

    return choose


app = FastAPI(openapi_url=None)
app.add_middleware(limited)


@app.websocket("/socket")
async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


@app.get("/fail")
async def fail():
    raise RuntimeError("the handler failed")


@app.api_route("/wait", methods=["GET", "POST"])
async def wait(request: Request):
    with open(request.headers["x-mark"], "a") as mark:
        print(os.getpid(), file=mark)
    while os.path.exists(mark.name):
        await asyncio.sleep(0.01)


@app.get("/stream")
async def stream(request: Request):
    async def parts():
        for _ in range(int(request.headers["x-parts"])):
            yield b"."
            await asyncio.sleep(0.02)
        request.scope["penstock.variables"]["used"] = request.headers.get("x-used")

    return StreamingResponse(parts())


async def other(request):
    if (path := request.scope["path"]).endswith("decision"):
        return Response(decision_as_json(request.scope, path, "x-keep" in request.headers))
    headers = {"X-Used": request.headers.get("x-used", ""), "X-Worker": str(os.getpid())}
    return Response(await request.body(), int(request.headers.get("x-status", 200)), headers)


app.add_route("/{path:path}", other, ["GET", "POST", "PUT", "DELETE", "OPTIONS"])
