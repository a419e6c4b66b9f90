"""A customers file that changes, and the decision, in gunicorn and uvicorn."""

import customer_hosts as hosts
from live_customers import Deciding, Watching


class Gunicorn(Deciding, Watching, hosts.InGunicorn):
    pass


class Uvicorn(Deciding, Watching, hosts.InUvicorn):
    pass
