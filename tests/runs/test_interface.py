import re
import shutil
import signal
import socket
import urllib.error
import urllib.request
from subprocess import PIPE

import psutil
import pytest

from kcnn.errors import KcnnError, StoreError
from kcnn.runs import ui
from tests.runs.stores import KCNN, running


def test_no_store_and_a_taken_port_are_explained(store):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(KcnnError, match="Port"):
        ui(port=taken.getsockname()[1])
    shutil.rmtree("mlruns")
    with pytest.raises(StoreError, match="no runs"):
        ui()


def test_a_browser_sees_the_runs_of_a_moved_folder(store, tmp_path, monkeypatch):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with store.start("digits", name="first-run", params={"model.pooling": "spectral"}) as run:
        run.log_metrics({"val_accuracy": 0.987}, 1)
        run.log_json("recipe.json", {"seed": 12345})
    monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "moved"))
    with running(*KCNN, "ui", "--port", 0, "--no-browser", stderr=PIPE) as server:
        address = next(
            m for line in server.stderr if (m := re.search(r"http://127\.0\.0\.1:\S+", line))
        )[0]
        origin = address.partition("/#")[0]
        with sync_playwright() as playwright:
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
            page = browser.new_page(viewport={"width": 1400, "height": 800})
            page.route(lambda url: not url.startswith(origin), lambda route: route.abort())
            page.set_default_timeout(90_000)
            page.goto(address)
            page.get_by_role("link", name="first-run").wait_for()
            page.goto(f"{address.partition('?')[0]}/{run.id}/artifacts/recipe.json")
            page.get_by_text("12345").wait_for()
            browser.close()

        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with pytest.raises(urllib.error.HTTPError, match="404"):  # it would run commands
            fetch(f"{origin}/ajax-api/3.0/mlflow/assistant/config")
        rebound = urllib.request.Request(origin, headers={"Host": "elsewhere.invalid"})
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(rebound)
        process = psutil.Process(server.pid)
        listening = [each for each in process.net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        assert not process.children()
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
        assert not re.search("Traceback|Warning", server.stderr.read())
