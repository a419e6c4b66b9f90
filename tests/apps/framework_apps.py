"""The routes of the other apps, behind the Flask extension, Django's middleware and FastAPI's class."""

import asyncio
import functools
import os

from penstock import Rules, asgi, wsgi
from wsgi_apps import respond

DEFAULT = os.environ["RULES"]
urlpatterns = []
load = functools.cache(Rules)


def choosing(app_for, rules_for=load):
    """The framework enforces the last file of X-Rules, and plain middleware those before it."""

    def call(environ, start):
        *outer, own = paths = environ.get("HTTP_X_RULES", DEFAULT).split(",")
        if environ["PATH_INFO"] == "/metrics":
            start("200 OK", [])
            return [rules_for(paths[0]).metrics().encode()]
        app = app_for(own)
        for path in reversed(outer):
            app = wsgi.PenstockMiddleware(app, load(path))
        return app(environ, start)

    return call


def choosing_in_asgi(app_for, rules_for=load):
    async def call(scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"x-rules", DEFAULT.encode())
        *outer, own = paths = given.decode().split(",")
        if scope.get("path") == "/metrics":
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send(
                {"type": "http.response.body", "body": rules_for(paths[0]).metrics().encode()}
            )
            return
        app = app_for(own)
        for path in reversed(outer):
            app = asgi.PenstockMiddleware(app, load(path))
        await app(scope, receive, send)

    return call


def flask():
    from flask import Flask, Response, request
    from penstock.flask import Penstock

    def variables():
        return {name: request.headers.get(f"Var-{name}") for name in ("user", "plan")}

    @functools.cache
    def app_for(rules):
        app = Flask(__name__)
        app.before_request(lambda: Response(*respond(request.environ, request.get_data)))
        Penstock(app, load(rules), variables=variables)
        return app

    app_for(DEFAULT)
    return choosing(app_for)


async def from_a_thread(parts):
    while (part := await asyncio.to_thread(next, parts, None)) is not None:
        yield part


def set_up_django():
    """Returns a function that chooses the rules file, and returns its rules."""
    from django import VERSION
    from django.conf import settings
    from django.http import StreamingHttpResponse
    from django.test import override_settings
    from django.urls import re_path
    from penstock.django import get_rules

    def view(request):
        environ = request.META | {"penstock.variables": request.penstock_variables}
        parts, status, headers = respond(environ, lambda: request.body)
        if hasattr(request, "scope") and VERSION >= (4, 2):
            parts = from_a_thread(iter(parts))
        return StreamingHttpResponse(parts, status=status, headers=headers)

    def variables(request):
        return {name: request.headers.get(f"Var-{name}") for name in ("user", "plan")}

    def choose(rules):
        if rules != settings.PENSTOCK_RULES:
            override_settings(PENSTOCK_RULES=rules).enable()
        return get_rules()

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for the tests",
        MIDDLEWARE=["penstock.django.PenstockMiddleware"],
        PENSTOCK_RULES=DEFAULT,
        PENSTOCK_VARIABLES=variables,
        LOGGING={"version": 1, "disable_existing_loggers": False},
    )
    urlpatterns.append(re_path("", view))
    return choose


def django():
    from django.core.wsgi import get_wsgi_application

    choose, app = set_up_django(), get_wsgi_application()
    return choosing(lambda rules: choose(rules) and app, choose)


def django_asgi():
    from django.core.asgi import get_asgi_application

    choose, app = set_up_django(), get_asgi_application()
    return choosing_in_asgi(lambda rules: choose(rules) and app, choose)


def fastapi():
    import asgi_app
    from fastapi import FastAPI
    from penstock.fastapi import Penstock

    def variables(connection):
        return {name: connection.headers.get(f"Var-{name}") for name in ("user", "plan")}

    @functools.cache
    def app_for(rules):
        app = FastAPI(openapi_url=None)
        app.router.routes.extend(asgi_app.app.routes)
        Penstock(app, load(rules), variables=variables)
        return app

    return choosing_in_asgi(app_for)
