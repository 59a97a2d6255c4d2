"""The status page, opened from Prefect's UI in Chromium."""

import pytest

from support.histories import catalog_of, manifest_of, put
from support.served import serving, ui_of

pytestmark = pytest.mark.slow


def test_a_failed_night_and_a_rollback_renew_the_page_which_leads_to_reports_and_the_night(hub, tmp_path):
    place = str(tmp_path / "shipped")
    first, second = (put(place, manifest_of(day)) for day in range(2))
    catalog_of(tmp_path, mood=place, other=None)  # Their checkpoints do not exist.

    with serving(tmp_path, hub) as server, ui_of(server) as ui:
        night = server.start("nightly/nightly", models="mood")
        assert server.ended(night)["type"] == "FAILED"
        ui.artifact(night, "what-is-live", "The last night failed: There is no folder")
        ui.picture("what-is-live")
        ui.page.get_by_role("link", name="Open the status page").click()
        shown, address = ui.text_with("2 releases"), ui.page.url
        assert f"Live\n{second}" in shown and "failed, " in shown and "none yet" in shown

        assert server.ended(server.start("rollback/rollback", repo=place))["type"] == "COMPLETED"
        ui.page.goto(address)
        assert f"Live\n{first}" in ui.text_with(f"{second} was rolled back")
        ui.page.get_by_role("link", name=first).first.click()
        assert "2026-01-01 02:00" in ui.text_with("Good to know")
        ui.page.goto(address)
        ui.page.get_by_role("link", name="failed").click()
        ui.text_with(night["name"])
