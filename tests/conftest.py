import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=40,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of public logs and awkward files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the sample data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def command():
    """Run `slatewise ARGS` in a real process. With --json, the result's `.json` is its output."""

    def run(*args, status=0, **options):
        args = [str(arg) for arg in args]
        program = [sys.executable, "-c", "from slatewise.cli.main import main; main()"]
        done = subprocess.run([*program, *args], capture_output=True, encoding="utf-8", **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        done.json = json.loads(done.stdout) if "--json" in args and status == 0 else None
        return done

    return run


@pytest.fixture(scope="module")
def browser():
    """One per module: Playwright's event loop would get in the way of other modules' asyncio."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A browser tab. A script error, an alert or a blocked resource fails the test."""
    faults = []
    tab = browser.new_page()
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield tab
    tab.close()
    assert not faults
