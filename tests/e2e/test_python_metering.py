"""Bodies, tokens and prices in the Python middleware."""

from fleet import FleetCase
from metering import TOTAL, InGateway, call
from serving import eventually


class Wsgi(InGateway, FleetCase):
    app = "flask()"
    sees_a_client_leave = False

    def words(self, port):
        flags = ["--bind", f"127.0.0.1:{port}", "--threads", 4, "--graceful-timeout", 1]
        return [self.program("gunicorn"), *flags, f"python_gateways:{self.app}"]

    def test_a_hang_up_pays_for_the_input_and_the_output_so_far(self):
        """A WSGI server learns that its client has left only when a write fails."""
        self.begin()
        connection, response = self.open_stream(call(stream=True), 7, words=50_000)
        response.close()
        connection.close()
        self.model.go_on()
        used = eventually(lambda: {TOTAL - self.left()} - {1124}, "the charge").pop()
        self.assertIn(used, range(107, 50_000))

    def test_a_body_that_was_read_earlier_is_counted_or_refused(self):
        self.begin()
        self.assertEqual(self.post(call(), headers={"X-Read": "lost"}).status, 400)
        self.assertEqual(self.post(call(stream=True), headers={"X-Read": "kept"}).status, 200)
        self.await_used(53)


class Asgi(InGateway, FleetCase):
    sees_a_client_leave = False

    def words(self, port):
        flags = ["--host", "127.0.0.1", "--port", port, "--no-access-log", "--factory"]
        return [self.program("uvicorn"), *flags, "python_gateways:fastapi"]
