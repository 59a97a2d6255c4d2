"""The reports on `serve`'s server. tests/slow/test_run_pages.py opens them from the real UI."""

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from onnxship.deployments.reports import ADDRESS, Reports


def client_of(folder, password=None):
    reports = Reports(folder, password)
    (folder / "stimmung-ä.html").write_text("A row")
    return TestClient(Starlette(routes=[Mount(ADDRESS, reports)]))


def test_a_report_runs_no_script_and_a_pruned_one_says_why_it_is_gone(tmp_path):
    client = client_of(tmp_path / "reports")
    found, gone = client.get("/reports/stimmung-%C3%A4.html"), client.get("/reports/old.html")
    assert found.text == "A row" and found.headers["content-security-policy"].startswith("default-src 'none'")
    assert gone.status_code == 404 and "kept for 30 days" in gone.text


def test_a_report_needs_the_servers_password(tmp_path):
    client = client_of(tmp_path / "reports", "admin:secret")
    logins = (None, ("admin", "other"), ("admin", "secret"))
    assert [client.get("/reports/stimmung-ä.html", auth=it).status_code for it in logins] == [401, 401, 200]
