"""The operator's page in Chromium. With SCREENSHOTS set to a folder, it also saves pictures."""

import os
import sys

from browser import ENTER, ESCAPE, TAB, BrowserCase
from serving import eventually, fetch
from support import ROOT

MARKUP = "<img src=x onerror=alert(1)>"
CUSTOMERS = f'key,id\nsk-secret-1,acme\nsk-secret-2,"{MARKUP}"\n'
RULES = """
customers: {file: customers.csv, by: bearer}
rules:
  - name: quota
    key: customer:id
    limit: 2/month
    overrides: [{name: pro, limit: 1000/month}]
"""


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Page(BrowserCase):
    def test_the_example_comes_to_life_and_says_when_the_server_is_away(self):
        server = self.serve((ROOT / "examples/rules.yaml").read_text())
        browser = self.browser(f"http://127.0.0.1:{server.api}/")
        browser.await_text("#top", "Nobody has been refused")
        self.check_looks(browser, "empty")
        self.start(sys.executable, ROOT / "tools/send_traffic.py", 60, server.port)
        browser.await_text("#top", "203.0.113.7")
        browser.await_text("#shadow-top", "203.0.113.7")
        server.statuses(6, "/login", "198.51.100.99", method="POST")
        browser.await_text("#bans", "198.51.100.99")
        browser.click("#top button")
        browser.await_text("#status", "100/min burst 20")
        self.check_looks(browser, "busy")

        browser.type("#who", "198.51.100.99" + ENTER)
        browser.await_text("#status", "banned; may pass in 1")
        browser.click("#status [id^=unban]")
        self.assertEqual(browser.text("#question"), "Unban 198.51.100.99 under rule login?")
        browser.press(ESCAPE)
        self.assertTrue(server.call("peek", rule="login", ip="198.51.100.99").json["banned"])
        browser.click("#status [id^=unban]")
        browser.click("#proceed")
        browser.await_text("#outcome", "Unbanned 198.51.100.99")
        self.assertFalse(server.call("peek", rule="login", ip="198.51.100.99").json["banned"])
        browser.await_text("#actions", "unbanned")

        server.stop()
        browser.await_text("#problems", "does not answer. The figures below are from")
        self.assertEqual(browser.run("return document.body.className"), "stale")
        self.check_looks(browser, "away")
        self.assertEqual(browser.errors(), [])

    def test_a_token_the_keyboard_and_hostile_names(self):
        self.write("customers.csv", CUSTOMERS)
        server = self.serve(RULES, env=os.environ | {"PENSTOCK_API_TOKEN": "t0ken"})
        for key in ("sk-secret-1", "sk-secret-2"):
            self.assertEqual(server.statuses(3, headers=bearer(key)), [200, 200, 429])
        browser = self.browser(f"http://127.0.0.1:{server.api}/")
        browser.await_text("#login-hint", "PENSTOCK_API_TOKEN")
        browser.press("wrong" + ENTER)
        browser.await_text("#login", "That token is wrong")
        self.assertEqual(browser.text("#login [role=alert]"), "That token is wrong.")
        browser.press("t0ken" + ENTER)
        browser.await_text("#top", MARKUP)
        self.assertEqual(browser.run("return document.images.length"), 0)

        browser.type("#who", "sk-secret-1" + ENTER)
        browser.await_text("#status", "acme")
        browser.press(TAB * 4 + ENTER)
        self.assertEqual(browser.text("#question"), "Grant a plan to acme under rule quota?")
        self.check_looks(browser, "confirm")
        browser.press(TAB + "soon" + ENTER)
        browser.await_text("#confirm-error", "soon")
        browser.run("document.querySelector('#duration').select()")
        browser.press("2h" + ENTER)
        browser.await_text("#status", "pro, granted for")
        self.assertEqual(server.check(headers=bearer("sk-secret-1")).status, 200)

        browser.click("#status [id^=ban]")
        browser.click("#proceed")
        browser.await_text("#bans", "acme")
        self.assertEqual(server.check(headers=bearer("sk-secret-1")).status, 429)
        self.assertNotIn("sk-secret", browser.run("return document.documentElement.outerHTML"))
        browser.type("#who", "nobody" + ENTER)
        browser.await_text("#outcome", "No such customer")
        self.assertEqual(browser.errors(), [])

    def test_another_sites_page_cannot_call_the_api(self):
        server, other = self.serve(None, "--limit", "1/h"), self.serve(None, "--limit", "1/h")
        self.assertIn("default-src 'none'", fetch(server.api).headers["Content-Security-Policy"])
        browser = self.browser(f"http://127.0.0.1:{other.api}/healthz")
        script = """const [url, done] = arguments;
            fetch(url, {method: "POST", mode: "no-cors", body: '{"ip": "192.0.2.1", "for": "1h"}'})
                .then(() => done("sent"), done);"""
        for target in (server, other):
            url = f"http://127.0.0.1:{target.api}/v1/ban"
            self.assertEqual(browser.call("/execute/async", script=script, args=[url]), "sent")
        eventually(lambda: other.check(client="192.0.2.1").status == 429, "its own page's ban")
        self.assertEqual(server.check(client="192.0.2.1").status, 200)
