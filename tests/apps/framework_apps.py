"""The routes of the other apps, behind the Flask extension, Django's middleware and FastAPI's class."""

import asyncio
import functools
import os

from wsgi_apps import respond

DEFAULT = os.environ["RULES"]
urlpatterns = []


def flask():
    from flask import Flask, Response, request
    from penstock.flask import Penstock

    def variables():
        return {name: request.headers.get(f"Var-{name}") for name in ("user", "plan")}

    @functools.cache
    def app_for(rules):
        app = Flask(__name__)
        app.before_request(lambda: Response(*respond(request.environ, request.get_data)))
        Penstock(app, rules, variables=variables)
        return app

    app_for(DEFAULT)
    return lambda environ, start: app_for(environ.get("HTTP_X_RULES", DEFAULT))(environ, start)


async def from_a_thread(parts):
    while (part := await asyncio.to_thread(next, parts, None)) is not None:
        yield part


def set_up_django():
    """Returns a function that chooses the rules file."""
    from django import VERSION
    from django.conf import settings
    from django.http import StreamingHttpResponse
    from django.test import override_settings
    from django.urls import re_path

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
    return lambda environ, start: (
        choose(environ.get("HTTP_X_RULES", DEFAULT)) or app(environ, start)
    )


def django_asgi():
    from django.core.asgi import get_asgi_application

    choose, app = set_up_django(), get_asgi_application()

    async def call(scope, receive, send):
        choose(dict(scope["headers"]).get(b"x-rules", DEFAULT.encode()).decode())
        await app(scope, receive, send)

    return call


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
        Penstock(app, rules, variables=variables)
        return app

    async def call(scope, receive, send):
        rules = dict(scope.get("headers", ())).get(b"x-rules", DEFAULT.encode())
        await app_for(rules.decode())(scope, receive, send)

    return call
