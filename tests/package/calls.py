"""Uses every bundled library. The arguments are a rules file and the stores to try."""

import asyncio
import ssl
import sys
import sysconfig

import penstock
import penstock.asgi
import penstock.wsgi

ssl.create_default_context()  # The runtime's own OpenSSL is in use too.
rules, *stores = sys.argv[1:]


def app(environ, start_response):
    start_response("200 OK", [])
    return []


def status_for(key):
    statuses = []
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "REMOTE_ADDR": "192.0.2.1"}
    environ["HTTP_AUTHORIZATION"] = f"Bearer {key}"
    list(limited(environ, lambda status, *_: statuses.append(status[:3])))
    return statuses[0]


for store in stores:
    with penstock.Limiter("2/h", store=store, name="trial", on_error="fail") as limiter:
        assert limiter.allow("k") and asyncio.run(limiter.take_async("k"))
        assert not limiter.allow("k")
limited = penstock.wsgi.PenstockMiddleware(app, rules)
assert not sysconfig.get_config_var("Py_GIL_DISABLED") or not sys._is_gil_enabled()
print(*[status_for(key) for key in ("alice's key", "alice's key", "a stranger's key")])
