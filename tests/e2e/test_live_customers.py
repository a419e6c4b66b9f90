"""A customers file that changes under the server and under nginx."""

import os

import customer_hosts as hosts
from live_customers import WATCHING, Watching, Writing, rows
from serving import eventually


class Server(Watching, Writing, hosts.InServer):
    def test_a_file_that_is_overwritten_while_it_is_read_is_not_used(self):
        """The server reads the rules, and then waits at a pipe that stands for the customers."""
        rules = WATCHING.replace("FOLDER", str(self.folder))
        self.path = self.replace(rows("ann"))
        server = self.serve(rules)
        self.port = server.port
        os.mkfifo(self.folder / "pipe")
        (self.folder / "pipe").replace(self.path)
        with self.path.open("w") as pipe:
            server.rules_path.write_text(rules.replace("1000000", "9"))
            pipe.write(rows("bob"))
            self.replace("")
        server.await_log("rules-0.yaml.* changed while it was being read")
        self.assertEqual(self.status("ann"), 200)
        self.replace(rows("cy"))
        eventually(lambda: self.status("cy") == 200, "the next file")


class Nginx(Watching, hosts.InNginx):
    pass
