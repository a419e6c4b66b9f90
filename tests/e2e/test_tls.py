"""TLS on the listeners, with real clients."""

import json
import os
import shutil
import socket
import ssl
import threading

from proxying import ProxyCase
from resp import Client, encode, port_of
from serving import eventually, fetch, read_to_end
from support import ROOT

RULES = "rules: [{name: all, limit: 2/h}]\n"
TLS = "tls: {cert: server.crt, key: server.key}\n"
MUTUAL = "tls: {cert: server.crt, key: server.key, client_ca: ca.crt}\n"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"


class TlsCase(ProxyCase):
    def setUp(self):
        super().setUp()
        self.run_here(f"openssl req -x509 {NEW_KEY} -subj /CN=ca -keyout ca.key -out ca.crt")
        self.issue("server")

    def run_here(self, line, *words, **options):
        program, *rest = line.split()
        return self.command(self.program(program), *rest, *words, cwd=self.folder, **options)

    def issue(self, name, days=1):
        request = self.run_here(
            f"openssl req -new {NEW_KEY} -subj /CN={name} -keyout {name}.key "
            "-addext subjectAltName=DNS:localhost"
        )
        self.run_here(
            f"openssl x509 -req -CA ca.crt -CAkey ca.key -copy_extensions copy -days {days} "
            f"-out {name}.crt",
            input=request.stdout,
        )

    def context(self, client=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.folder / "ca.crt")
        if client:
            context.load_cert_chain(self.folder / f"{client}.crt", self.folder / f"{client}.key")
        return context

    def client(self, port, certificate=None):
        client = Client(port, self.context(certificate))
        self.addCleanup(client.close)
        return client

    def curl(self, port, path, *words, **options):
        line = f"curl -sS --noproxy * --cacert ca.crt https://localhost:{port}{path}"
        return self.run_here(line, *words, **options).stdout

    def served_name(self, port):
        client = self.client(port)
        return client.socket.getpeercert()["subject"][0][0][1]

    def health(self, server):
        return json.loads(self.curl(server.api, "/healthz"))


class Clients(TlsCase):
    def test_every_listener_demands_a_client_certificate(self):
        self.issue("client")
        self.write("limits.yaml", "domain: d\ndescriptors: [{key: k, limit: 1/h}]")
        flags = "--resp 0 --spoe 0 --grpc 0 --envoy-config limits.yaml"
        server = self.serve(MUTUAL + RULES, *flags.split())
        self.assertIn(" tls=listen,api,grpc,spoe,resp ", server.log())
        own = ["--cert", "client.crt", "--key", "client.key"]

        self.assertEqual(self.curl(server.port, "/", "-w", "%{http_code}", *own), "200")
        self.assertIn('"ok"', self.curl(server.api, "/healthz", "--tls-max", "1.2", *own))
        self.curl(server.api, "/healthz", "--tls-max", "1.2", status=35)
        server.await_log("TLS with 127.0.0.1 failed on --api: peer did not return a certificate")

        redis_cli = f"redis-cli -3 -p {port_of(server, 'resp')} --tls --cacert ca.crt --csv"
        reply = self.run_here(redis_cli, *own, "CL.THROTTLE", "k", 15, 30, 60)
        self.assertEqual(reply.stdout, "0,16,15,-1,2\n")
        self.run_here(f"openssl req -x509 {NEW_KEY} -subj /CN=x -keyout x.key -out x.crt")
        with self.assertRaises(ssl.SSLError):
            self.client(port_of(server, "resp"), "x").read()
        server.await_log("failed on --resp: self-signed certificate")

        call = json.dumps({"domain": "d", "descriptors": [{"entries": [{"key": "k"}]}]})
        grpcurl = [
            *("-import-path", ROOT / "src/server/envoy", "-proto", "ratelimit.proto", "-d", call),
            f"localhost:{port_of(server, 'grpc')}",
            "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
        ]
        for code in ("OK", "OVER_LIMIT"):
            reply = self.run_here("grpcurl -cacert ca.crt", *own, *grpcurl)
            self.assertEqual(json.loads(reply.stdout)["overallCode"], code)

        pem = "".join((self.folder / f"client.{end}").read_text() for end in ("crt", "key"))
        self.write("client.pem", pem)
        server.spoe = port_of(server, "spoe")
        tls = "check ssl ca-file ca.crt crt client.pem verifyhost localhost inter 1s"
        site, _ = self.proxy("haproxy", server, edit=lambda t: t.replace("check inter 1s", tls))
        eventually(lambda: fetch(site).status == 429, "HAProxy to refuse")

    def test_versions_ciphers_and_protocols(self):
        self.write("limits.yaml", "domain: d")
        server = self.serve(TLS + RULES, "--grpc", "0", "--envoy-config", "limits.yaml")
        grpc = port_of(server, "grpc")
        for port, flags, status, expected in [
            (grpc, "-alpn h2", 0, "ALPN protocol: h2"),
            (grpc, "-alpn http/1.1", 1, "no application protocol"),
            (server.api, "-alpn h2,http/1.1 -tls1_3", 0, "ALPN protocol: http/1.1"),
            (server.api, "-tls1_1 -cipher DEFAULT@SECLEVEL=0", 1, "alert protocol version"),
            (server.api, "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", 1, "handshake failure"),
        ]:
            line = f"openssl s_client -connect 127.0.0.1:{port} {flags}"
            done = self.run_here(line, status=status, errors="replace")
            self.assertIn(expected, done.stdout + done.stderr)

    def test_one_listener_has_tls_and_plain_text_is_told_so(self):
        flags = "--resp 0 --tls-cert server.crt --tls-key server.key --tls-listeners api,resp"
        server = self.serve(RULES, *flags.split())
        self.assertEqual(server.check().status, 200)
        for _ in range(2):
            self.assertIn("needs TLS", fetch(server.api, "/healthz").text)
        with server.raw(port_of(server, "resp")) as connection:
            connection.sendall(encode("PING"))
            self.assertEqual(read_to_end(connection), b"-ERR this port needs TLS\r\n")
        server.await_log("127.0.0.1 sent plain text to --resp, which needs TLS")
        self.assertEqual(server.log().count("plain text to --api"), 1)

    def test_the_page_is_its_own_origin(self):
        server = self.serve(TLS + RULES)
        self.assertIn("<html", self.curl(server.api, "/"))
        for origin, status in [("https://localhost", "200"), ("http://localhost", "403")]:
            words = ["-H", f"Origin: {origin}:{server.api}", "-o", "body", "-w", "%{http_code}"]
            self.assertEqual(self.curl(server.api, "/v1/top", *words), status)

    def test_operators_commands(self):
        self.issue("client")
        env = os.environ | {"PENSTOCK_API_TOKEN": "secret"}
        server = self.serve(MUTUAL + RULES, env=env)

        def bans(address, status):
            return self.penstock("bans", "--api", address, env=env, cwd=self.folder, status=status)

        url = f"https://localhost:{server.api}"
        self.assertIn("use https://", bans(f"localhost:{server.api}", 2).stderr)
        self.assertIn("PENSTOCK_API_TLS_CA", bans(url, 2).stderr)
        env["PENSTOCK_API_TLS_CA"] = "ca.crt"
        self.assertIn("PENSTOCK_API_TLS_CERT", bans(url, 2).stderr)
        env |= {"PENSTOCK_API_TLS_CERT": "client.crt", "PENSTOCK_API_TLS_KEY": "client.key"}
        self.assertIn("a name in its", bans(f"https://127.0.0.1:{server.api}", 2).stderr)
        words = ["ban", "--api", url, "--ip", "192.0.2.1", "--for", "1h"]
        self.penstock(*words, env=env, cwd=self.folder)
        self.assertRegex(bans(url, 0).stdout, "\nall ")


class Transport(TlsCase):
    def test_megabytes_pass_both_ways_and_the_session_ends_cleanly(self):
        server = self.serve(TLS + RULES, "--resp", "0")
        texts = [f"{n:060000}" for n in range(150)]
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = self.context().wrap_bio(incoming, outgoing, server_hostname="localhost")
        with server.raw(port_of(server, "resp")) as connection:
            while not tls.version():
                try:
                    tls.do_handshake()
                except ssl.SSLWantReadError:
                    for byte in outgoing.read():
                        connection.sendall(bytes([byte]))
                    incoming.write(connection.recv(65536))
            tls.write(b"".join(encode("ECHO", text) for text in texts) + encode("QUIT"))
            sender = threading.Thread(target=connection.sendall, args=[outgoing.read()])
            sender.start()
            sender.join(0.3)  # The replies back up meanwhile.
            incoming.write(read_to_end(connection))
            sender.join()
        expected = "".join(f"$60000\r\n{text}\r\n" for text in texts) + "+OK\r\n"
        self.assertTrue(b"".join(iter(lambda: tls.read(65536), b"")) == expected.encode())

    def test_a_handshake_is_bounded_in_time(self):
        server = self.serve("request_timeout: 300ms\n" + TLS + RULES)
        with server.raw() as silent, server.raw() as slow:
            slow.sendall(b"\x16\x03\x01\x02\x00\x01")
            self.assertEqual([read_to_end(silent), read_to_end(slow)], [b"", b""])

    def test_handshakes_cannot_lock_others_out(self):
        server = self.serve("max_connections: 4\nrequest_timeout: 1h\n" + TLS + RULES)
        stalled = [self.enterContext(server.raw()) for _ in range(10)]
        self.assertEqual(self.health(server)["status"], "ok")
        self.assertEqual(stalled[0].recv(1, socket.MSG_WAITALL), b"")


class Reloading(TlsCase):
    def install(self, name):
        for end in ("crt", "key"):
            shutil.copy(self.folder / f"{name}.{end}", self.folder / f"server.{end}")

    def test_a_wrong_file_leaves_the_old_certificate_and_lets_the_rules_reload(self):
        self.issue("renewed")
        self.issue("expired", days=-1)
        server = self.serve(TLS + RULES, "--resp", "0")
        early = self.client(port_of(server, "resp"))
        cert, key = self.folder / "server.crt", self.folder / "server.key"
        locked = self.run_here("openssl pkey -in renewed.key -aes128 -passout pass:word").stdout
        for number, (spoil, message) in enumerate(
            [
                (cert.unlink, "No such file"),
                (lambda: cert.write_text("garbage"), "no start line"),
                (lambda: shutil.copy(self.folder / "ca.key", key), "key values mismatch"),
                (lambda: key.write_text(locked), "no passphrase"),
                (lambda: self.install("expired"), "expired at"),
            ]
        ):
            self.install("renewed")
            spoil()
            server.reload(f"{TLS}rules: [{{name: rule{number}, key: caller, limit: 1/h}}]")
            health = self.health(server)
            self.assertEqual(health["causes"], ["tls"])
            self.assertIn(message, health["detail"])
            self.assertEqual(self.served_name(server.port), "server")
            self.assertEqual(early("PENSTOCK.TAKE", f"rule{number}", "key")[0], 0)
            words = ["serve", server.rules_path, "--listen", 0, "--api", 0]
            self.assertIn(message, self.penstock(*words, status=2).stderr)
        server.await_log("warning: the old TLS files stay in force: .* expired at")
        self.install("renewed")
        server.reload(TLS + RULES)
        self.assertEqual(self.served_name(server.port), "renewed")
        self.assertEqual(self.health(server)["status"], "ok")
        self.assertEqual(early("PING"), "PONG")
        server.reload(RULES)
        self.assertIn("the listeners that have tls needs a restart", self.health(server)["detail"])

    def test_watch_sees_a_renewal(self):
        self.issue("renewed")
        server = self.serve("watch: true\n" + TLS + RULES)
        self.install("renewed")
        server.await_log("reloaded")
        eventually(lambda: self.served_name(server.api) == "renewed", "the new certificate")

    def test_a_session_does_not_resume_past_a_new_client_ca(self):
        self.issue("client")
        server = self.serve(MUTUAL + RULES)
        line = f"openssl s_client -connect 127.0.0.1:{server.api} -tls1_2"
        self.run_here(f"{line} -cert client.crt -key client.key -sess_out session")
        self.assertIn("Reused", self.run_here(f"{line} -sess_in session").stdout)
        server.reload(MUTUAL.replace("ca.crt", "server.crt") + RULES)
        self.run_here(f"{line} -cert client.crt -key client.key -sess_in session", status=1)

    def test_mistakes_in_the_settings(self):
        for tls, message in [
            ("{cert: a}", "needs cert and key"),
            ("{cert: a, key: b, listeners: [http]}", "a listener"),
            ("{cert: a, key: b, listeners: []}", "listeners is empty"),
            ("[{cert: a, key: b}, {cert: a, key: b, listeners: api}]", "api twice"),
            ("[]", "needs cert and key"),
        ]:
            path = self.write("rules.yaml", f"tls: {tls}\n{RULES}")
            self.assertIn(message, self.penstock("check", path, status=2).stderr)
        self.penstock("check", self.write("rules.yaml", "tls: {cert: a, key: b}\n" + RULES))
        done = self.penstock("serve", "--resp", 0, "--tls-client-ca", "ca.crt", status=2)
        self.assertIn("needs both", done.stderr)
