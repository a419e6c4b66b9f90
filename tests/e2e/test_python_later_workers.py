"""Workers that start after the customers file has changed."""

import os
import signal
import time

import customer_hosts as hosts
from hosts import ENVIRONMENT
from live_customers import WATCHING, Customers, Watching, children, rows
from serving import eventually, free_port


class Idle(Customers):
    def test_a_workers_first_request_meets_the_latest_file(self):
        self.begin_with(WATCHING, rows("ann", "bob"))
        self.await_master()
        self.replace(rows("ann"))
        time.sleep(0.6)  # for which the file has to be still
        self.kill_workers()
        self.assertEqual([self.status("bob"), self.status("ann")], [403, 200])

    def await_master(self):
        """/metrics meets no middleware, so the workers have still served no request."""
        self.assertEqual(self.get("/metrics").status, 200)


class Gunicorn(Idle, hosts.InGunicorn):
    def test_a_worker_that_meets_a_wrong_file_does_not_stop_the_server(self):
        self.workers = 2
        self.begin_with(WATCHING + "unless: {path: /free}", rows("ann"))
        self.statuses_of_all_workers(0)
        self.replace("key\n")
        os.kill(min(children(self.process.pid)), signal.SIGKILL)
        eventually(lambda: self.log_text().count("Booting worker") > 3, "a second try")
        self.assertEqual([self.status("ann"), self.status("bob")], [200, 403])

        words = self.words(free_port(), 1)
        self.command(*words, env=ENVIRONMENT | {"RULES": str(self.default_rules)}, status=3)

        self.replace(rows("bob"))
        self.statuses_of_all_workers(0)
        self.await_status("bob", 200)


class PreloadedGunicorn(Idle, Watching, hosts.InPreloadedGunicorn):
    pass


class Uwsgi(Idle, Watching, hosts.InUwsgi):
    pass
