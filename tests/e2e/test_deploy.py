"""The files in deploy/, against the programs that read them."""

import json
from urllib.parse import quote

from serving import ServerCase, accepts, eventually, fetch, free_port
from support import ROOT

DEPLOY = ROOT / "deploy"


class Monitoring(ServerCase):
    def test_the_alerts(self):
        self.command(self.program("promtool"), "test", "rules", ROOT / "tests/alerts_test.yml")

    def test_every_query_finds_data_in_a_real_prometheus(self):
        server, port = self.serve((ROOT / "examples/rules.yaml").read_text()), free_port()
        job = {"job_name": "penstock", "static_configs": [{"targets": [f"127.0.0.1:{server.api}"]}]}
        config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
        self.start(
            self.program("prometheus"),
            f"--config.file={self.write('prometheus.yml', json.dumps(config))}",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        eventually(lambda: accepts(port) and fetch(port, "/-/ready").status == 200, "Prometheus")

        def has_data(query):
            server.check("/login", method="POST")
            answer = json.loads(fetch(port, f"/api/v1/query?query={quote(query)}").text)
            self.assertEqual(answer["status"], "success", answer)
            return answer["data"]["result"]

        dashboard = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        self.assertGreater(len(queries), 10)
        alerts = (DEPLOY / "alerts.yml").read_text().replace("(", " ").replace("[", " ").split()
        queries += {word.split("{")[0] for word in alerts if word.startswith("penstock_")}
        for query in queries:
            query = query.replace("$job", "penstock")
            query = query.replace("$__rate_interval", "1m").replace("$__range", "1h")
            eventually(lambda query=query: has_data(query), query, 40)
