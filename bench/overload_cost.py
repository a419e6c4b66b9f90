"""The CPU that `penstock_limit auto` costs nginx while the backend keeps up.

Only a request that goes to an upstream takes a slot, so every variant passes its requests to a
second nginx. That one shares wrk's core, and its CPU is not counted.

wrk's 64 connections saturate both, which auto may take for an overload. So one row has a `min`
that lets nothing queue.
"""

import re
from functools import partial
from pathlib import Path

from measure import free_port, require, running
from nginx_path import DIRECT, LIMIT_REQ, NGINX, Setup, Site, compare


def proxying(site: Site, directives: str = "", http: str = "") -> Setup:
    port, folder = free_port(), site.folder / "backend"
    folder.mkdir()
    backend = f"server {{ listen 127.0.0.1:{port}; return 200; }}"
    (folder / "nginx.conf").write_text(NGINX.format(main="", http=backend))
    command = ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    site.stack.enter_context(running(port, "taskset", "-c", 1, *command))
    return Setup(
        f"""{http}
        upstream backend {{ server 127.0.0.1:{port}; keepalive 256; keepalive_requests 100000000; }}
        server {{
            listen 127.0.0.1:{site.port};
            location = /metrics {{ penstock_metrics; }}
            location / {{
                {directives}
                proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";
            }}
        }}""",
        main=f"load_module {site.build}/nginx/ngx_http_penstock_module.so;",
    )


def with_auto(site: Site, limit: str = "auto") -> Setup:
    def count_allowed() -> float:
        with DIRECT.open(f"http://127.0.0.1:{site.port}/metrics") as answer:
            metrics = answer.read().decode()
        latency = re.findall(r"^penstock_auto_latency_seconds\S* (\S+)", metrics, re.M)[0]
        require(float(latency) > 0, "auto timed no request")
        return float(re.findall(r'checks_total\{result="allowed"\} (\S+)', metrics)[0])

    setup = proxying(site, f"penstock_limit {limit};")
    setup.count_allowed = count_allowed
    return setup


def run(build: Path) -> None:
    with_limit_req = partial(
        proxying,
        directives="limit_req zone=clients burst=10000 nodelay;",
        http="limit_req_zone $binary_remote_addr zone=clients:32m rate=7r/m;",
    )
    compare(
        build,
        100_000,
        LIMIT_REQ,
        {
            "proxy_pass alone": (proxying, None),
            LIMIT_REQ: (with_limit_req, None),
            "auto min 256": (partial(with_auto, limit="auto min 256"), 1.1),
            "auto": (with_auto, 1.1),
        },
    )
