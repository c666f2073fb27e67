"""A visitor in Chromium, who holds each page to what all pages promise."""

import json
import os
import subprocess
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe

WIDE, NARROW = 1280, 360
HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "'; touch hacked; echo '$(touch hacked)",
    "{{ 7 * 7 }} $x^2$ \u202egnol " + "W" * 200,
]
_BROKEN_IMAGES = """() => Promise.all([...document.images].map(
    image => image.decode().then(() => null, () => image.currentSrc)))"""


class Visitor:
    """With SCREENSHOTS set to a folder, each inspected page is saved there."""

    def __init__(self, page, server):
        self.page, self.server, self._faults = page, server, []
        page.set_default_timeout(120_000)
        page.on("request", self._note_request)
        page.on("console", self._note_message)
        page.on("dialog", lambda dialog: (self._faults.append("a script ran"), dialog.dismiss()))

    def go(self, path, status=200):
        assert self.page.goto(self.server.url + path).status == status

    def click(self, name, role="link"):
        with self.page.expect_navigation():
            self.page.get_by_role(role, name=name).first.click()

    def text(self, selector="main"):
        return " ".join(self.page.inner_text(selector).split())

    def inspect(self, name, *, audit=True):
        """It fits both widths with all its images, is accessible, and needs no other host."""
        for width in (NARROW, WIDE):
            self.page.set_viewport_size({"width": width, "height": 800})
            self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            assert list(filter(None, self.page.evaluate(_BROKEN_IMAGES))) == []
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder) / f"{name}-{width}.png", full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") == width
        assert self.page.locator("script, [onerror], main img[src=x]").count() == 0
        assert self._faults == []
        if audit:
            found = Axe().run(self.page, options={"resultTypes": ["violations"], "preload": False})
            assert found.violations_count == 0, found.generate_report()

    def run_commands(self, selector, folder, **variables):
        """Run the commands that the page suggests as they stand, and return their replies."""
        replies = []
        for command in self.page.locator(f"{selector} pre").all_text_contents():
            script = f"{command} --silent --fail-with-body"
            result = subprocess.run(
                ["sh", "-c", script], cwd=folder, env=os.environ | variables, capture_output=True
            )
            assert result.returncode == 0, (command, result.stdout)
            replies.append(json.loads(result.stdout or "null"))
        assert replies
        assert not (folder / "hacked").exists()
        return replies

    def _note_request(self, request):
        if not request.url.startswith(self.server.url + "/"):
            self._faults.append(request.url)

    def _note_message(self, message):
        # The browser also reports an error page's own status.
        if message.type == "error" and not message.location["url"].startswith(
            self.page.url.partition("#")[0]
        ):
            self._faults.append(f"{message.text} {message.location['url']}")
        elif "Content Security Policy" in message.text:
            self._faults.append(message.text)
