"""The chat page, in headless Chromium. Exits with 77 where there is none."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from contextlib import suppress

from harness import PATIENCE, ServerCase, until
from tiny_model import CONCLUSION, GREETING, MARKUP, THOUGHT

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Browser:
    """One tab, driven by the DevTools protocol over descriptors 3 and 4. It can resolve no name."""

    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, "--headless",
             "--remote-debugging-pipe", f"--user-data-dir={self.profile.name}", "--disable-background-networking",
             "--disable-component-update", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server",
             "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["--no-sandbox"] * (os.geteuid() == 0)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.calls, self.tab = 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.tab = self.call("Target.attachToTarget", flatten=True, **target)

    def close(self):
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
        self.process.kill()
        self.process.stdout.close()
        self.profile.cleanup()

    def call(self, method, **parameters):
        self.calls += 1
        call = {"id": self.calls, "method": method, "params": parameters} | self.tab
        self.process.stdin.write(json.dumps(call).encode() + b"\0")
        while True:
            message = json.loads(b"".join(iter(lambda: self.process.stdout.read(1) or b"\0", b"\0")))
            if message.get("id") == self.calls:
                return message["result"]

    def run(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get("value")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll('{selector}')].map(element => element.textContent)")

    def enter(self, selector, text):
        self.run(f"document.querySelector('{selector}').focus()")
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r", windowsVirtualKeyCode=13)


class Page(ServerCase):
    key = "secret"

    def test_a_conversation(self):
        browser = Browser()
        self.addCleanup(browser.close)

        def say(text):
            browser.enter("#text", text)
            until(lambda: browser.texts(".user")[-1:] == [text] and browser.texts("#stop[hidden]"))
            return browser.texts(".content")[-1]

        browser.call("Page.navigate", url=self.server.url)
        until(lambda: browser.texts("#key:not([hidden])") and "API key" in browser.texts("#problem")[0])
        browser.enter("#key", self.key)
        until(lambda: browser.texts("h1") == ["org/tiny"])

        self.assertEqual(say("think"), CONCLUSION)
        self.assertEqual(browser.texts("details:not([hidden]) .reasoning"), [THOUGHT])
        before = self.server.metrics()["prompt_tokens_total"]
        self.assertEqual(say("markup"), MARKUP)
        history = [{"role": role, "content": content}
                   for role, content in [("user", "think"), ("assistant", CONCLUSION), ("user", "markup")]]
        self.assertEqual(self.server.metrics()["prompt_tokens_total"] - before,
                         self.server.json("/tokenize", {"messages": history})["count"])
        self.assertEqual(say(MARKUP), GREETING)
        self.assertEqual((browser.texts("main :is(img, script, b)"), browser.run("document.title")), ([], "org/tiny"))

        browser.enter("#text", "babble")
        until(lambda: any(browser.texts(".content")[3:]))
        self.server.wait_for(running=1)
        browser.run("document.querySelector('#stop').click()")
        self.server.wait_for(running=0)
        self.assertEqual((browser.texts("small"), browser.texts("#problem")), ([], [""]))
        browser.run("document.querySelector('#clear').click()")
        self.assertEqual(browser.texts("article"), [])
        self.assertIn("default-src 'none'", self.server.raw("/").headers["Content-Security-Policy"])


if __name__ == "__main__":
    unittest.main() if CHROMIUM else sys.exit(77)
