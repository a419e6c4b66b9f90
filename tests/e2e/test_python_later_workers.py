"""Workers that start after the customers file has changed."""

import time

import customer_hosts as hosts
from live_customers import WATCHING, Customers, Watching, rows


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
    pass


class PreloadedGunicorn(Idle, Watching, hosts.InPreloadedGunicorn):
    pass


class Uwsgi(Idle, Watching, hosts.InUwsgi):
    pass
