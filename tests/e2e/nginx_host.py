"""Debian's nginx with the module, as a master and several workers on loopback."""

import functools
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from fleet import FleetCase
from serving import accepts, eventually, fetch, free_port
from support import BUILD, ROOT, SANITIZED

MODULE = BUILD / "nginx/ngx_http_penstock_module.so"
NEW_NGINX = ROOT / "build/new-nginx/nginx"
NEW_MODULE = BUILD / "nginx/new" / MODULE.name
THREE_PASS = [200, 200, 200, 429, 429]

# PORT is the site. APP is an application, which answers with the status that X-Status asks for.
# A request from loopback can name its client in X-Real-IP and X-Forwarded-For.
CONFIG = """
load_module MODULE;
daemon off; pid pid; error_log error.log notice; USER
worker_processes WORKERS;
events { worker_connections 1024; }
MAIN
http {
    log_format verdicts '$request_uri $status $penstock_verdict $penstock_rule $penstock_retry_after';
    access_log access.log verdicts;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    root www;
    server {
        listen 127.0.0.1:APP;
        access_log off;
        client_max_body_size 0;
        if ($http_x_status = 401) { return 401; }
        if ($http_x_status = 404) { return 404; }
        if ($http_x_status = 500) { return 500; }
        add_header X-User $http_x_user;
        add_header X-Used $http_x_used;
        return 200 "app $request_method $request_uri $content_length";
    }
HTTP
}
"""
REAL_IP = "set_real_ip_from 127.0.0.1;"


def site(directives, listen="reuseport"):
    return f"server {{ listen 127.0.0.1:PORT {listen}; {directives} }}"


def is_built_with(sanitizer):
    cache = (BUILD / "CMakeCache.txt").read_text()
    return re.search(rf"^CMAKE_C_FLAGS:.*-fsanitize={sanitizer}", cache, re.M)


@functools.cache
def sanitizer_environment():
    """nginx itself is not instrumented, so a sanitized module needs its runtime loaded first."""
    if not is_built_with("address"):
        return {}
    runtime = f"libclang_rt.asan-{os.uname().machine}.so"
    path = subprocess.check_output(["clang", f"-print-file-name={runtime}"], text=True).strip()
    suppressions = Path(__file__).with_name("nginx-leaks.txt")
    return {
        "LD_PRELOAD": f"{path} {BUILD}/tests/libquiet-fork.so",
        "LSAN_OPTIONS": f"suppressions={suppressions}:print_suppressions=0",
    }


class Nginx:
    def __init__(self, case, folder, workers):
        self.case, self.folder, self.workers = case, folder, workers
        self.port, self.app = free_port(), free_port()
        self.process = None
        self.expected_faults = None
        self.environment = {name: os.environ[name] for name in ("PATH", "STATE_DIRECTORY")}
        self.environment |= sanitizer_environment()
        (folder / "www").mkdir(parents=True)
        (folder / "www/index.html").write_text("home")
        self.words = [case.nginx_program(), "-p", folder, "-e", "stderr", "-c", "nginx.conf"]

    def configure(self, http, main=""):
        text = CONFIG.replace("HTTP", http).replace("MAIN", main)
        for name, value in {
            "MODULE": self.case.module,
            "USER": "user www-data;" if os.geteuid() == 0 else "",
            "WORKERS": self.workers,
            "PORT": self.port,
            "APP": self.app,
        }.items():
            text = re.sub(rf"\b{name}\b", str(value), text)
        self.write("nginx.conf", text)
        return self

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def replace(self, name, text):
        self.write("next", text)
        (self.folder / "next").replace(self.folder / name)

    def test(self, status=0):
        """Runs nginx -t, and returns what it printed."""
        return self.case.command(*self.words, "-t", status=status, env=self.environment).stderr

    def launch(self):
        self.process, self.output = self.case.start(*self.words, env=self.environment)
        return self.process

    def start(self):
        self.launch()
        eventually(
            lambda: self.process.poll() is not None or len(self.worker_pids()) == self.workers,
            "nginx",
        )
        self.case.assertIsNone(self.process.poll(), self.output.read_text())
        self.case.assertTrue(accepts(self.app))
        self.case.addCleanup(self.stop)
        return self

    def stop(self):
        """Whatever a test does, no worker may crash, leak a connection or upset a sanitizer."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
        self.case.assertEqual(self.process.wait(30), 0, self.output.read_text())
        faults = re.findall(r".*(?:\[(?:alert|crit|emerg)\]|Sanitizer|runtime error).*", self.log())
        unexpected = [f for f in faults if not re.search(self.expected_faults or "^$", f)]
        self.case.assertEqual(unexpected, [], self.log()[-6000:])

    def log(self):
        path = self.folder / "error.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def await_log(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()), pattern)

    def access_log(self, count):
        """Waits until there are that many lines."""
        path = self.folder / "access.log"
        eventually(lambda: path.read_text().count("\n") >= count, "the access log")
        return path.read_text().splitlines()

    def worker_pids(self):
        """The master's children that are accepting requests."""
        pid = self.process.pid
        titles = {}
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            try:
                titles[int(child)] = Path(f"/proc/{child}/cmdline").read_text().rstrip("\0 ")
            except OSError:
                continue
        return {pid for pid, title in titles.items() if title.endswith("nginx: worker process")}

    def reload(self):
        """Returns once only new workers accept requests."""
        old = self.worker_pids()
        self.process.send_signal(signal.SIGHUP)

        def is_done():
            now = self.worker_pids()
            return len(now) == self.workers and not now & old

        eventually(is_done, "the reload")

    def kill_workers(self):
        """Returns once the master has replaced them all."""
        old = self.worker_pids()
        self.expected_faults = "exited on signal 9"
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: len(self.worker_pids() - old) == self.workers, "new workers")

    def get(self, path="/", client=None, headers=(), **options):
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        pairs += [("X-Real-IP", client), ("X-Forwarded-For", client)] if client else []
        return fetch(self.port, path, headers=pairs, **options)

    def raw(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def statuses(self, count, *words, **options):
        return [self.get(*words, **options).status for _ in range(count)]


class NginxCase(FleetCase):
    module = MODULE

    def nginx_program(self):
        return self.program("nginx")

    def prepare(self, http, files=(), main="", workers=4):
        """`files` maps names to texts, which go beside nginx.conf."""
        if is_built_with("thread"):
            self.skipTest(
                "ThreadSanitizer cannot be loaded into an nginx that was built without it"
            )
        self.folder.chmod(0o755)
        folder = self.folder / f"nginx-{len(list(self.folder.glob('nginx-*')))}"
        nginx = Nginx(self, folder, workers).configure(http, main)
        for name, text in dict(files).items():
            nginx.write(name, text)
        return nginx

    def nginx(self, *words, **options):
        return self.prepare(*words, **options).start()

    def nginx_with_rules(self, rules, directives="", **options):
        return self.nginx(
            site(f"{REAL_IP} penstock rules.yaml; {directives}"), {"rules.yaml": rules}, **options
        )


class NewNginxCase(NginxCase):
    """nginx 1.29 or later."""

    module = NEW_MODULE

    def nginx_program(self):
        if SANITIZED:
            self.skipTest("this nginx runs on a libc of its own, which the sanitizers do not know")
        if not NEW_MODULE.exists():
            give_up = self.fail if os.environ.get("CI") else self.skipTest
            give_up("run tools/need-new-nginx, and then CMake")
        return NEW_NGINX
