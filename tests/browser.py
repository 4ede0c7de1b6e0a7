"""A page in headless Chromium, driven over a pipe by its DevTools protocol. Keys are real key presses."""

import json
import os
import select
import subprocess
import time

KEY_CODES = {"Tab": 9, "ArrowLeft": 37, "ArrowRight": 39}
TIMEOUT_SECONDS = 120


class Browser:
    def __init__(self, chromium, page):
        self._page = page
        # Chromium reads commands from descriptor 3, and writes responses to 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", chromium, "--headless", "--no-sandbox"]
        command += ["--disable-gpu", "--disable-background-networking", "--remote-debugging-pipe"]
        command += ["--window-size=1280,900", f"--user-data-dir={page.parent / 'profile'}", "about:blank"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0)
        self._unread = b""
        self._calls = 0
        self._session = {}

    def __enter__(self):
        try:
            target = self._call("Target.createTarget", url=self._page.as_uri())
            self._session = self._call("Target.attachToTarget", flatten=True, **target)
            self._call("Emulation.setFocusEmulationEnabled", enabled=True)
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not self.evaluate("location.protocol == 'file:' && document.readyState == 'complete'"):
                assert time.monotonic() < deadline
                time.sleep(0.05)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate()

    def _call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (response := self._read_message()).get("id") != self._calls:
            pass
        return response["result"]

    def _read_message(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0], (
                f"no response in {TIMEOUT_SECONDS} s"
            )
            data = os.read(self._process.stdout.fileno(), 1 << 16)
            assert data, "the browser has exited"
            self._unread += data
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def evaluate(self, expression):
        response = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def press(self, key):
        for kind in ("rawKeyDown", "keyUp"):
            self._call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=KEY_CODES[key])
