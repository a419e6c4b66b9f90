import asyncio
import http.client
import os
import time

import penstock
from penstock import asgi, wsgi

MODEL = int(os.environ["MODEL"])
urlpatterns = []


def send_on(method, path, headers, body):
    connection = http.client.HTTPConnection("127.0.0.1", MODEL)
    kept = {name: value for name, value in headers if name.lower() != "transfer-encoding"}
    connection.request(method, path, body, kept)
    response = connection.getresponse()
    return response, [pair for pair in response.getheaders() if pair[0] != "Connection"]


def parts_of(response, request_headers):
    yield from iter(response.read1, b"")
    if "X-End-Late" in request_headers:
        time.sleep(0.2)


def read_early(environ):
    from flask import Request

    if environ.get("HTTP_X_READ") == "kept":
        Request(environ).get_data()
    elif environ.get("HTTP_X_READ") == "lost":
        environ["wsgi.input"].read()
    return {}


def flask(uses_extension=False):
    from flask import Flask, Response, request

    def relay():
        response, headers = send_on(
            request.method, request.path, request.headers, request.get_data()
        )
        return Response(parts_of(response, dict(request.headers)), response.status, headers)

    app = Flask(__name__)
    app.before_request(relay)
    if uses_extension:
        penstock.flask.Penstock(app, os.environ["RULES"])
        return app
    app.wsgi_app = wsgi.PenstockMiddleware(app.wsgi_app, os.environ["RULES"], variables=read_early)
    return app


def django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import StreamingHttpResponse
    from django.urls import re_path

    def relay(request):
        sent = {name: value for name, value in request.headers.items() if value}
        response, headers = send_on(request.method, request.path, sent.items(), request.body)
        parts = parts_of(response, request.headers)
        return StreamingHttpResponse(parts, status=response.status, headers=dict(headers))

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for the tests",
        MIDDLEWARE=["penstock.django.PenstockMiddleware"],
        PENSTOCK_RULES=os.environ["RULES"],
        DATA_UPLOAD_MAX_MEMORY_SIZE=None,
    )
    urlpatterns.append(re_path("", relay))
    return get_wsgi_application()


def fastapi():
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse

    async def relay(request):
        words = request.method, request.url.path, request.headers.items(), await request.body()
        response, headers = await asyncio.to_thread(send_on, *words)

        async def parts():
            while part := await asyncio.to_thread(response.read1):
                yield part
            if "X-End-Late" in request.headers:
                await asyncio.sleep(0.2)

        return StreamingResponse(parts(), response.status, dict(headers))

    app = FastAPI()
    app.add_route("/{path:path}", relay, ["GET", "POST"])
    app.add_middleware(asgi.PenstockMiddleware, rules=os.environ["RULES"])
    return app
