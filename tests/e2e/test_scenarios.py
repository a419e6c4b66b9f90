"""The scenarios through the check listener and the nginx module."""

from nginx_host import REAL_IP, NginxCase, site
from scenarios import Scenarios


class CheckListener(Scenarios, NginxCase):
    abilities = frozenset(["repeated-headers"])

    def begin(self, rules):
        server = self.serve(rules)

        def send(method, path, host, client, headers, **_):
            return server.check(path, client, [("Host", host), *headers], method=method)

        return send


class NginxModule(Scenarios, NginxCase):
    abilities = frozenset(["variables", "application", "caps", "repeated-headers"])

    def begin(self, rules):
        directives = f"""{REAL_IP}
            set $user $http_var_user;
            set $plan $http_var_plan;
            penstock rules.yaml;
            location / {{ proxy_pass http://127.0.0.1:APP; }}"""
        nginx = self.nginx(site(directives), {"rules.yaml": rules}, workers=2)

        def send(method, path, host, client, headers, variables, response):
            ours = [("Host", host), ("X-Status", response)]
            ours += [(f"Var-{name}", value) for name, value in variables.items()]
            return nginx.get(path, client, ours + headers, method=method)

        return send
