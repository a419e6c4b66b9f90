"""All that a middleware must do, for each framework. `make test` plays only a part of this."""

import framework_hosts as hosts
import test_python_frameworks
import test_python_metering
from auto_hosts import Auto
from fleet import FleetCase
from hosts import Host, Middleware
from serving import eventually, fetch
from support import PENSTOCK


class InGunicorn(hosts.InGunicorn, Middleware):
    abilities = Middleware.abilities - {"repeated-headers"}
    sees_a_held_client_leave = False

    @property
    def believes_script_name(self):
        return fetch(self.port, "/x/fail", headers={"SCRIPT_NAME": "/x"}).status == 500


class Flask(InGunicorn, FleetCase):
    app = "flask"


class Django(InGunicorn, FleetCase):
    app = "django"


class DjangoInUvicorn(hosts.InUvicorn, Middleware, FleetCase):
    app = "django_asgi"
    sees_a_held_client_leave = False

    def django_version(self):
        return tuple(map(int, self.command("django-admin", "--version").stdout.split(".")[:2]))

    def test_the_end_of_a_request(self):
        if self.django_version() < (4, 2):
            self.skipTest("this Django blocks its event loop for the whole of a stream")
        super().test_the_end_of_a_request()


class FastApi(hosts.InUvicorn, Middleware, FleetCase):
    app = "fastapi"


class FlaskUnderAuto(hosts.InGunicorn, Auto, FleetCase):
    app = "flask"


class DjangoUnderAuto(hosts.InGunicorn, Auto, FleetCase):
    app = "django"


class FastApiUnderAuto(hosts.InUvicorn, Auto, FleetCase):
    app = "fastapi"


class FlaskGateway(test_python_metering.Wsgi):
    app = "flask(True)"
    test_a_body_that_was_read_earlier_is_counted_or_refused = None


class DjangoGateway(FlaskGateway):
    app = "django()"


class ShopOnRedis(Host, FleetCase):
    words = test_python_frameworks.Shop.words

    def test_the_commands_know_a_route_again_after_redis_has_lost_its_data(self):
        redis = self.redis()
        self.launch(flags=["--env", f"PENSTOCK_STORE={redis.url}"])
        self.assertEqual(self.get("/search").status, 200)
        where = "--app", "shop", "--store", redis.url

        def is_known():
            words = "peek", *where, "--rule", "search", "--ip", "192.0.2.1"
            return self.command(PENSTOCK, *words, status=None).returncode == 0

        eventually(is_known, "the route")
        eventually(lambda: "search" in self.penstock("top", *where).stdout, "the record")
        redis("FLUSHALL")
        eventually(is_known, "the route to be listed again", 30)
