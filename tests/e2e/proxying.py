"""Real proxies on the shipped configurations, with only addresses and ports replaced."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from serving import ServerCase, accepts, eventually, free_port
from support import ROOT

CDN = "127.0.0.9"
# Its requests are synchronous, so that the browser cannot print the page before they are answered.
PAGE = """<body><script>
  const seen = [];
  for (let i = 0; i < 2; i++) {
    const request = new XMLHttpRequest();
    request.open("PUT", location.hash.slice(1), false);
    request.send();
    seen.push(request.status + ":" + (request.getResponseHeader("Retry-After") > 0));
  }
  document.body.textContent = seen.join(" ");
</script>"""


def example(page, heading):
    """The first fenced example under a heading of the manual."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"^#+ {heading}\n.*?^```\w+\n(.*?)^```", text, re.M | re.S)[1]


class App(BaseHTTPRequestHandler):
    """Answers with the size of the request's body, and shows the Penstock-Degraded that it got."""

    def answer(self):
        body = (
            PAGE
            if self.path == "/page"
            else str(len(self.rfile.read(int(self.headers["Content-Length"] or 0))))
        )
        self.send_response(403 if self.path == "/private" else int(self.headers["X-Status"] or 200))
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("App-Saw-Degraded", self.headers["Penstock-Degraded"] or "no")
        if self.headers["X-Used"]:
            self.send_header("X-Used", self.headers["X-Used"])
        if self.headers["Origin"]:
            self.send_header("Access-Control-Allow-Origin", self.headers["Origin"])
            self.send_header("Access-Control-Allow-Methods", "PUT")
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = do_HEAD = answer

    def log_message(self, *_):
        pass


class ProxyCase(ServerCase):
    def proxy_program(self, name):
        return self.program(name)

    def proxy(self, name, server, recipe=None, edit=lambda text: text):
        """Starts the app and the proxy, and returns the proxy's port."""
        self.app = ThreadingHTTPServer(("127.0.0.1", 0), App)
        threading.Thread(target=self.app.serve_forever, args=[0.02]).start()
        self.addCleanup(self.app.server_close)
        self.addCleanup(self.app.shutdown)
        port, stand_in = free_port(), free_port()
        ports = {"8080": port, "4299": stand_in, "4290": server.port, "3000": self.app.server_port}
        ports["4292"] = getattr(server, "spoe", None)
        for path in (ROOT / "proxies").iterdir():
            text = re.sub(rf"^(\s*)#{recipe} ", r"\1", edit(path.read_text()), flags=re.M)
            text = text.replace("listen 8080", "listen 127.0.0.1:8080").replace(
                '":8080"', '"127.0.0.1:8080"'
            )
            text = re.sub(r"\b(8080|4299|4290|4292|3000)\b", lambda m: str(ports[m[1]]), text)
            text = text.replace("bind :", "bind 127.0.0.1:")
            text = text.replace("198.51.100.0/24", f"{CDN}/32")
            self.write(
                path.name,
                text.replace("https://app.example.com", f"http://127.0.0.1:{self.app.server_port}"),
            )
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        process, log = self.start(
            self.proxy_program(name), *getattr(self, f"{name}_flags")(), env=env
        )
        eventually(lambda: process.poll() is not None or accepts(port), name)
        self.assertIsNone(process.poll(), log.read_text())
        return port, stand_in

    def nginx_flags(self):
        self.folder.chmod(0o755)
        temporary = "".join(
            f"{kind}_temp_path {kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main = f"daemon off; pid pid; events {{}} http {{ access_log access.log; {temporary} include nginx.conf; }}"
        return ["-p", self.folder, "-e", "stderr", "-c", self.write("main.conf", main)]

    def caddy_flags(self):
        text = (
            "{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n}\n"
            + (self.folder / "Caddyfile").read_text()
        )
        return ["run", "--config", self.write("Caddyfile", text)]

    def haproxy_flags(self):
        return ["-db", "-f", self.folder / "haproxy.cfg"]

    def traefik_flags(self):
        return ["--configFile=traefik.yml"]

    def browse(self, url, *flags):
        """Returns the page's DOM once its scripts have run."""
        quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server"
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        profile = f"--user-data-dir={self.folder}/profile"
        return self.command(
            self.program("chromium"),
            *quiet.split(),
            offline,
            *sandbox,
            profile,
            *flags,
            "--virtual-time-budget=10000",
            "--dump-dom",
            url,
        ).stdout
