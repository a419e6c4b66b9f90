"""The files in deploy/, against the programs that read them."""

import itertools
import json
import os
import re
from urllib.parse import quote

from fleet import FleetCase
from nginx_host import NginxCase
from proxying import example
from serving import Server, ServerCase, accepts, eventually, fetch, free_port
from support import PENSTOCK, ROOT

DEPLOY = ROOT / "deploy"


class Monitoring(NginxCase):
    def test_the_alerts(self):
        self.command(self.program("promtool"), "test", "rules", ROOT / "tests/alerts_test.yml")

    def test_every_query_finds_data_in_a_real_prometheus(self):
        rules = (ROOT / "examples/rules.yaml").read_text().replace('store: "memory:"', "")
        rules = rules.replace("\nrules:\n", "\nrules:\n  - {name: backend, limit: auto max 9}\n")
        nginx = self.nginx_with_rules(rules, "location / { proxy_pass http://127.0.0.1:APP; }")
        server, port = self.serve(None, nginx.folder / "rules.yaml"), free_port()
        job = {"job_name": "penstock", "static_configs": [{"targets": [f"127.0.0.1:{server.api}"]}]}
        config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
        self.start(
            self.program("prometheus"),
            f"--config.file={self.write('prometheus.yml', json.dumps(config))}",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        eventually(lambda: accepts(port) and fetch(port, "/-/ready").status == 200, "Prometheus")

        numbers = itertools.count()

        def has_data(query):
            server.check("/login", method="POST")
            nginx.get(client=f"192.0.2.{next(numbers) % 250}")
            answer = json.loads(fetch(port, f"/api/v1/query?query={quote(query)}").text)
            self.assertEqual(answer["status"], "success", answer)
            return answer["data"]["result"]

        dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        self.assertGreater(len(queries), 10)
        alerts = (DEPLOY / "alerts.yml").read_text()
        queries += set(re.findall(r"\bpenstock_\w+", alerts))
        for query in queries:
            query = query.replace("$job", "penstock")
            query = query.replace("$__rate_interval", "1m").replace("$__range", "1h")
            eventually(lambda query=query: has_data(query), query, 40)


class Kubernetes(FleetCase):
    def mount(self, version, edit):
        """Lays the files out as the kubelet does a ConfigMap, and swaps them in the same way."""
        (self.folder / version).mkdir()
        for name in ("rules.yaml", "envoy-limits.yaml"):
            self.write(f"{version}/{name}", edit((DEPLOY / "kubernetes" / name).read_text()))
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")
        (self.folder / "..data_tmp").symlink_to(version)
        (self.folder / "..data_tmp").rename(self.folder / "..data")

    def test_the_manifests_start_a_server_that_reloads_by_itself(self):
        built = self.command(self.program("kustomize"), "build", DEPLOY / "kubernetes").stdout
        self.assertEqual(
            re.findall(r"^kind: (\w+)", built, re.M),
            ["ConfigMap", "Service", "Deployment", "PodDisruptionBudget"],
        )
        self.assertEqual(set(re.findall(r"name: (penstock\S*)", built)), {"penstock"})
        arguments = re.search(r"- args:\n((?:\s+- .*\n)+)", built)[1].replace("- ", "")
        arguments = re.sub(r"=:\d+", "=127.0.0.1:0", arguments).replace(
            "/etc/penstock", str(self.folder)
        )
        self.mount("..1", str)
        secret = {"REDIS_URL": self.redis().url, "PENSTOCK_API_TOKEN": "t"}
        server = Server(*self.start(PENSTOCK, *arguments.split(), env=os.environ | secret), None)
        for probe in re.findall(r"path: (/\w+)", built):
            self.assertEqual(
                fetch(server.api, probe, headers={"Host": "10.1.2.3:4291"}).status, 200
            )
        self.assertEqual(server.check().status, 200)
        self.mount("..2", lambda text: text.replace("600/min burst 100", "0/min"))
        eventually(lambda: server.check().status == 429, "the new rules")


# The lines that ingress-nginx writes for auth-url, and an app.
INGRESS = """
daemon off; pid pid; events {{}}
http {{
    access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port};
        location = /_external-auth {{
            internal;
            proxy_pass_request_body off;
            proxy_pass_request_headers on;
            proxy_set_header Content-Length "";
            proxy_set_header X-Forwarded-Proto "";
            proxy_set_header Host penstock.default.svc.cluster.local;
            proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
            proxy_set_header X-Original-Method $request_method;
            proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_http_version 1.1;
            proxy_pass http://127.0.0.1:{check}/;
        }}
        location / {{ auth_request /_external-auth; empty_gif; }}
    }}
}}
"""


class Ingress(ServerCase):
    def test_the_manuals_rules_behind_auth_url(self):
        rules = example("kubernetes.md", "ingress-nginx").replace("10.0.0.0/8", "127.0.0.1")
        server, port = self.serve(rules), free_port()
        config = self.write("nginx.conf", INGRESS.format(port=port, check=server.port))
        self.start(self.program("nginx"), "-p", self.folder, "-e", "stderr", "-c", config)
        eventually(lambda: accepts(port), "nginx")

        def statuses(count, path, source="127.0.0.2", host="shop.example.com"):
            forged = {
                "Host": host,
                "X-Forwarded-Uri": "/",
                "X-Forwarded-Host": "a",
                "X-Forwarded-Method": "PUT",
            }
            forged |= {
                "X-Original-URL": "http://a/",
                "X-Original-Method": "PUT",
                "X-Forwarded-For": "192.0.2.1",
            }
            return [fetch(port, path, headers=forged, source=source).status for _ in range(count)]

        self.assertEqual(statuses(4, "/search?q=1"), [200, 200, 200, 403])
        self.assertEqual(statuses(1, "/") + statuses(1, "/search", host="example.com"), [200, 403])
        self.assertEqual(statuses(1, "/search", source="127.0.0.3"), [200])
