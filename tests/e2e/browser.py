"""Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import subprocess
import tempfile
from pathlib import Path

from serving import ServerCase, accepts, eventually, fetch, free_port

TAB, ENTER, ESCAPE = "\ue004", "\ue007", "\ue00c"
FLAGS = [
    *[
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--no-proxy-server",
    ],
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, port, chromium):
        self.port, self.path = port, "/session"
        options = {
            "goog:chromeOptions": {"binary": chromium, "args": FLAGS},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self.path += "/" + self.call("", capabilities={"alwaysMatch": options})["sessionId"]

    def call(self, route, method="POST", **body):
        data = json.dumps(body).encode() if method == "POST" else None
        response = fetch(self.port, self.path + route, method, body=data)
        assert response.status == 200, response.text[:500]
        return json.loads(response.text)["value"]

    def run(self, script, *arguments):
        return self.call("/execute/sync", script=script, args=arguments)

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0]).innerText", selector)

    def await_text(self, selector, text, seconds=20):
        eventually(lambda: text in self.text(selector), f"{text!r} in {selector}", seconds)

    def click_button(self, selector, label):
        """Clicks the first button with that label, within what the selector finds."""
        find = """return [...document.querySelectorAll(arguments[0] + " button")]
            .find((button) => button.innerText === arguments[1])?.id"""
        self.click("#" + eventually(lambda: self.run(find, selector, label), label, 5))

    def focused(self):
        return self.run("return document.activeElement.id")

    def element(self, selector):
        found = self.call("/element", using="css selector", value=selector)
        return f"/element/{next(iter(found.values()))}"

    def click(self, selector):
        self.call(self.element(selector) + "/click")

    def type(self, selector, keys):
        self.call(self.element(selector) + "/value", text=keys)

    def press(self, keys):
        """Types into whatever has the focus."""
        events = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": events}])

    def emulate(self, width, scheme):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.devtools("Emulation.setEmulatedMedia", features=features)

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def screenshot(self):
        shot = self.devtools("Page.captureScreenshot", captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def errors(self):
        """What the console shows, apart from requests that were refused or failed."""
        entries = self.call("/se/log", type="browser")
        return [entry["message"] for entry in entries if entry["source"] != "network"]


class BrowserCase(ServerCase):
    """The tests of a class share one Chromium, because starting it takes most of a test's time."""

    started = None

    def start_browser(self):
        port, chromium = free_port(), self.program("chromium")
        # Chromium's children may still be writing to its profile when that is removed.
        profile = tempfile.TemporaryDirectory(prefix="penstock-", ignore_cleanup_errors=True)
        folder = self.enterClassContext(profile)
        driver = subprocess.Popen(
            [self.program("chromedriver"), f"--port={port}"],
            env=os.environ | {"TMPDIR": folder, "HOME": folder},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.addClassCleanup(self.end, driver)
        eventually(lambda: accepts(port), "ChromeDriver")
        browser = Browser(port, chromium)
        self.addClassCleanup(browser.call, "", "DELETE")
        return browser

    def browser(self, url):
        browser = type(self).started = self.started or self.start_browser()
        browser.call("/url", url="about:blank")
        browser.errors()
        browser.emulate(1100, "light")
        browser.call("/url", url=url)
        return browser

    def check_looks(self, browser, name):
        """Nothing may scroll sideways. With SCREENSHOTS set to a folder, it saves pictures."""
        overflow = """return Math.max(...[...document.querySelectorAll(arguments[0])]
            .map((box) => box.scrollWidth - box.clientWidth))"""
        for width, scheme in (1100, "light"), (700, "light"), (320, "dark"):
            browser.emulate(width, scheme)
            if folder := os.environ.get("SCREENSHOTS"):
                (Path(folder) / f"{name}-{width}.png").write_bytes(browser.screenshot())
            boxes = "html, dialog, .scroll" if width == 320 else "html, dialog"
            self.assertEqual(browser.run(overflow, boxes), 0, f"at a width of {width}")
        browser.emulate(1100, "light")
