"""WSGI apps that use the middleware in the ways that test_python_wsgi.py tries. Each is under a
prefix of its own, and has the rules file of that name in the current folder."""

import os
import sys
import threading

from flask import Flask, Response, request, send_file
from penstock import Limiter
from penstock.wsgi import PenstockMiddleware
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.test import Client

LARGE = os.path.abspath("large")

flask = Flask(__name__)
may_close = threading.Event()
files_sent = []
real_sendfile = os.sendfile
os.sendfile = lambda *arguments: files_sent.append(1) or real_sendfile(*arguments)


@flask.get("/")
def home():
    return request.headers.get("X-Forwarded-For", "")


@flask.get("/file")
def file():
    return send_file(LARGE)


@flask.get("/files-sent")
def count_files_sent():
    return str(len(files_sent))


@flask.get("/bytes")
def many_bytes():
    return b"." * os.path.getsize(LARGE)


@flask.get("/held")
def held():
    def parts():
        with Limiter("1 concurrent lease 1200ms", store="file:state", name="held").hold():
            yield many_bytes()

    return Response(parts())


@flask.get("/slow-close")
def slow_close():
    response = Response("done")
    response.call_on_close(lambda: may_close.wait(20))
    return response


@flask.get("/end-close")
def end_close():
    may_close.set()
    return ""


def one_part(environ, start_response):
    start_response("200 OK", [])
    return [b"one part"]


def django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import FileResponse
    from django.urls import path

    global urlpatterns
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="for the tests")
    urlpatterns = [path("file", lambda _: FileResponse(open(LARGE, "rb")))]  # noqa: SIM115
    return get_wsgi_application()


def limited(name, app=flask):
    return PenstockMiddleware(app, f"{name}.yaml")


app = DispatcherMiddleware(
    flask,
    {
        "/clients": limited("clients"),
        "/one-proxy": ProxyFix(limited("clients")),
        "/two-proxies": ProxyFix(limited("clients"), x_for=2),
        "/cap": limited("cap"),
        "/one-part": limited("cap", one_part),
        "/django": limited("cap", django()),
        "/brief": limited("brief"),
    },
)

if "uwsgi" in sys.modules:
    Client(app).get("/cap/").close()  # An app may warm itself up in the master.
    print("threads before the fork:", len(os.listdir("/proc/self/task")), flush=True)
