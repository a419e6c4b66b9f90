"""A new row among a million works within 3 s in every front end, while requests go on."""

import customer_hosts as hosts
from live_customers import Large


class Server(Large, hosts.InServer):
    pass


class Nginx(Large, hosts.InNginx):
    pass


class Gunicorn(Large, hosts.InGunicorn):
    pass


class PreloadedGunicorn(Large, hosts.InPreloadedGunicorn):
    pass


class Uvicorn(Large, hosts.InUvicorn):
    pass


class Express(Large, hosts.InExpress):
    pass


class Go(Large, hosts.InGo):
    pass
