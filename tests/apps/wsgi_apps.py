import functools
import os
import time

from decisions import decision_as_json
from penstock import Rules
from penstock.wsgi import PenstockMiddleware


def variables(environ):
    return {"user": environ.get("HTTP_VAR_USER"), "plan": environ.get("HTTP_VAR_PLAN")}


def limited(app):
    load = functools.cache(Rules)
    load(default := os.environ["RULES"])

    def choose(environ, start):
        paths, inner = environ.get("HTTP_X_RULES", default).split(","), app
        if environ["PATH_INFO"] == "/metrics":
            start("200 OK", [])
            return [load(paths[0]).metrics().encode()]
        for path in reversed(paths):
            inner = PenstockMiddleware(inner, load(path), variables=variables)
        return inner(environ, start)

    return choose


def respond(environ, read_body):
    """Returns the parts of the body, the status and the headers."""
    if environ["PATH_INFO"] == "/wait":
        with open(environ["HTTP_X_MARK"], "a") as mark:
            print(os.getpid(), file=mark)
        while os.path.exists(mark.name):
            time.sleep(0.01)
        return [], 200, {}
    if environ["PATH_INFO"].endswith("decision"):
        return [decision_as_json(environ, environ["PATH_INFO"], "HTTP_X_KEEP" in environ)], 200, {}
    if environ["PATH_INFO"] == "/fail":
        raise RuntimeError("the handler failed")

    def stream():
        for _ in range(int(environ["HTTP_X_PARTS"])):
            yield b"."
            time.sleep(0.02)
        environ["penstock.variables"]["used"] = environ.get("HTTP_X_USED")

    if environ["PATH_INFO"] == "/stream":
        return stream(), 200, {}
    headers = {"X-Used": environ.get("HTTP_X_USED", ""), "X-Worker": str(os.getpid())}
    return [read_body()], int(environ.get("HTTP_X_STATUS", 200)), headers


def flask():
    from flask import Flask, Response, request

    app = Flask(__name__)
    app.before_request(lambda: Response(*respond(request.environ, request.get_data)))
    app.wsgi_app = limited(app.wsgi_app)
    return app


urlpatterns = []


def django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import StreamingHttpResponse
    from django.urls import re_path

    def view(request):
        parts, status, headers = respond(request.environ, lambda: request.body)
        return StreamingHttpResponse(parts, status=status, headers=headers)

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="for the tests")
    urlpatterns.append(re_path("", view))
    return limited(get_wsgi_application())
