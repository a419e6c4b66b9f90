"""The Node package's front ends for a Request and a Response."""

from concurrent.futures import ThreadPoolExecutor

from hosts import APPS, Middleware
from metering import InGateway
from serving import eventually


class InNode:
    framework = "hono"

    def runtime(self):
        return [self.program("node")]

    def app(self, name):
        return APPS / name


class FetchApp(InNode, Middleware):
    abilities = Middleware.abilities - {"repeated-headers"}

    def words(self, port, workers):
        return [*self.runtime(), self.app("fetch-app.js"), self.framework, port, workers]

    def play(self, scenario, store):
        """The server resolves a Request's dot segments, so to the app this path is /docs."""
        steps = [step for step in scenario["steps"] if step.get("path") != "/v1/../docs"]
        super().play(scenario | {"steps": steps}, store)

    def check_bans(self, rules_with):
        """A status is refunded as the handler returns, so a stream is no longer in flight."""
        rules = rules_with("{name: login, limit: 1/h ban 3h, refund_on: [2xx]}")
        mark = self.folder / f"mark-{next(self.serial)}"
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(self.get, "/wait", rules, Mark=str(mark))
            eventually(mark.exists, "the handler")
            refused = self.get("/", rules)
            mark.unlink()
            self.assertEqual(first.result().status, 200)
        self.assertLessEqual(int(refused.headers["Retry-After"]), 3600)
        self.await_answer(200, "/", rules)


class FetchGateway(InNode, InGateway):
    def words(self, port):
        return [*self.runtime(), self.app("gateways/fetch-gateway.js"), self.framework, port]
