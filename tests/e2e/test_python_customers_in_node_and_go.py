"""A customers file that changes, and the decision, in the other two packages."""

import customer_hosts as hosts
from live_customers import Deciding, Watching


class Express(Deciding, Watching, hosts.InExpress):
    pass


class Fastify(Deciding, hosts.InExpress):
    framework = "fastify"


class Go(Deciding, Watching, hosts.InGo):
    pass
