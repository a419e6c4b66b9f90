"""The official clients of OpenAI and Anthropic, and llama.cpp's server, around the nginx module."""

import json
import os

import tiny_model
from hosts import ENVIRONMENT
from metering import CHAT, CUSTOMERS, GATEWAYS, JSON, call
from model_server import ModelServer
from nginx_host import NginxCase, site
from serving import accepts, eventually, fetch, free_port
from support import ROOT

CONDA = ROOT / "build/conda"
RULES = """
customers: {file: customers.csv, by: [bearer, 'header:X-Api-Key']}
refusal: {style: STYLE}
rules:
  - {name: pace, key: customer:id, if_missing: deny, match: {method: POST}, limit: PACE}
  - {name: tokens, key: customer:id, cost: tokens, limit: TOKENS/month}
"""
LOCAL = ENVIRONMENT | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


class AroundNginx(NginxCase):
    def before(self, port, style, pace, tokens, **options):
        rules = RULES.replace("STYLE", style).replace("PACE", pace).replace("TOKENS", str(tokens))
        proxy = f"proxy_pass http://127.0.0.1:{port}; proxy_buffering off;"
        self.host = self.nginx(
            site(f"penstock rules.yaml; location / {{ {proxy} }}"),
            {"rules.yaml": rules, "customers.csv": CUSTOMERS},
            **options,
        )

    def left(self):
        response = self.host.get("/v1/models", headers={"X-Api-Key": "sk-a"})
        return int(response.headers["RateLimit"].split(";")[1][2:])


class OfficialClients(AroundNginx):
    def follow(self, words, api):
        """The second call has to wait a second. The third finds the quota spent."""
        model = ModelServer(free_port())
        self.addCleanup(model.close)
        # One worker charges and logs each call before it reads the next.
        self.before(model.port, api, "1/s", 106, workers=1)
        keys = ["sk-a", "sk-a", "sk-a", "guess"]
        done = self.command(*words, api, f"http://127.0.0.1:{self.host.port}", *keys, env=LOCAL)
        key_error = {"openai": "invalid_request_error", "anthropic": "authentication_error"}[api]
        self.assertEqual(
            [json.loads(line) for line in done.stdout.splitlines()],
            [
                "one two six",
                "one two six",
                ["RateLimitError", "insufficient_quota"],
                ["AuthenticationError", key_error],
            ],
        )
        eventually(lambda: " 401 " in self.host.access_log(4)[-1], "the last call's line")
        # Only a very slow machine would not have been asked to wait.
        statuses = " ".join(line.split()[1] for line in self.host.access_log(4))
        self.assertRegex(statuses, "^200 (429 )?200 429 401$")
        self.assertEqual(self.left(), 0)

    def need(self, is_there, how):
        if not is_there:
            (self.fail if os.environ.get("CI") else self.skipTest)(f"run {how}")

    def test_in_python(self):
        for api in ("openai", "anthropic"):
            self.need(list(CONDA.glob(f"conda-meta/{api}-*")), "tools/need-conda openai anthropic")
            self.follow([CONDA / "bin/python", GATEWAYS / "model_client.py"], api)

    def test_in_node(self):
        self.need((ROOT / "build/npm/node_modules/openai").exists(), "tools/need-npm")
        for api in ("openai", "anthropic"):
            self.follow([self.program("node"), GATEWAYS / "model-client.js"], api)


class LlamaCpp(AroundNginx):
    def test_each_of_its_apis_is_charged_what_it_states(self):
        tiny_model.write(self.folder / "tiny.gguf")
        port, total = free_port(), 10**6
        flags = ["--model", "tiny.gguf", "--host", "127.0.0.1", "--port", port, "--threads", 1]
        server, log = self.start(self.program("llama-server"), *flags, "--chat-template", "chatml")
        eventually(
            lambda: (
                server.poll() is not None
                or (accepts(port) and fetch(port, "/health").status == 200)
            ),
            "llama.cpp",
            60,
        )
        self.assertIsNone(server.poll(), log.read_text())
        self.before(port, "openai", "1000/s", total)
        for path, fields in [
            (CHAT, {"max_tokens": 12}),
            ("/v1/completions", {"max_tokens": 12, "prompt": "yes"}),
            ("/v1/responses", {"max_output_tokens": 12, "input": "yes"}),
            ("/v1/messages", {"max_tokens": 12}),
        ]:
            whole = call(temperature=0, **fields)
            usage = json.loads(fetch(port, path, "POST", JSON, whole).text)["usage"]
            stated = usage.get("total_tokens") or sum(usage.values())
            self.assertGreater(stated, 12)
            for body in whole, call(temperature=0, stream=True, **fields):
                response = self.host.get(
                    path, method="POST", headers=JSON | {"X-Api-Key": "sk-a"}, body=body
                )
                self.assertEqual(response.status, 200, response.text)
                self.assertNotIn('"choices":[]', response.text)
                total -= stated
                eventually(lambda left=total: self.left() == left, f"the charge for {path}")
