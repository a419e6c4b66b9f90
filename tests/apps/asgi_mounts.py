"""ASGI apps that use the middleware in the ways that test_python_asgi.py tries. Each is under a
prefix of its own, and has the rules file of that name in the current folder."""

import asyncio
from decimal import Decimal

from fastapi import BackgroundTasks, FastAPI, Request
from penstock import wsgi
from penstock.asgi import PenstockMiddleware
from starlette.middleware.wsgi import WSGIMiddleware

app = FastAPI(openapi_url=None)
may_end = asyncio.Event()


def limited(name, **options):
    inner = FastAPI(openapi_url=None)
    inner.add_middleware(PenstockMiddleware, rules=f"{name}.yaml", **options)

    @inner.get("/background")
    async def background(tasks: BackgroundTasks, request: Request):
        request.scope["penstock.variables"]["used"] = Decimal("3E+1")
        tasks.add_task(may_end.wait)

    @inner.get("/{page}")
    async def other(page: str):
        return page

    return inner


@app.get("/end-background")
async def end_background():
    may_end.set()


async def user_of(scope):
    await asyncio.sleep(0)
    return {"user": dict(scope["headers"])[b"x-user"]}


async def two_readers(scope, receive, send):
    """After the body, two tasks both want to know when the client leaves."""
    body = (await receive())["body"]
    readers = asyncio.gather(receive(), receive())
    await asyncio.sleep(0)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})
    print("the readers got", *(message["type"] for message in await readers), flush=True)


def wsgi_app(environ, start_response):
    environ["penstock.variables"]["used"] = 10
    start_response("200 OK", [])
    return [b""]


def django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import HttpResponse
    from django.urls import path

    global urlpatterns
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="for the tests")
    urlpatterns = [path("<page>", lambda _, page: HttpResponse(page))]
    return PenstockMiddleware(get_asgi_application(), "paths.yaml")


def with_own_root_path():
    api = FastAPI(root_path="/api")
    api.get("/login")(lambda: "login")
    api.get("/api/home")(lambda: "home")
    return PenstockMiddleware(api, "paths.yaml")


outer = limited("site")
outer.mount("/same", limited("site"))
outer.mount("/other", limited("other"))
outer.mount("/wsgi", WSGIMiddleware(wsgi.PenstockMiddleware(wsgi_app, "site.yaml")))
app.mount("/site", outer)
app.mount("/paths", limited("paths"))
app.mount("/clients", limited("clients"))
app.mount("/cap", limited("cap"))
app.mount("/users", limited("users", variables=user_of))
app.mount("/held", PenstockMiddleware(two_readers, "held.yaml"))
