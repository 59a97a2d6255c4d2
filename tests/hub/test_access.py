import pytest

from onnxship.core.errors import BadInput, TransientFault
from onnxship.hub.access import check_destination
from support.hub import READ_TOKEN, WRITE_TOKEN, Account, whoami

REPO = "acme/sentiment-onnx"
TEAM_REPO = "team/sentiment-onnx"


def member(role):
    return whoami("write", orgs=[{"type": "org", "name": "Team", **({"roleInOrg": role} if role else {})}])


def scoped(kind, name, *permissions):
    entity = {"_id": "0" * 24, "type": kind, **({"name": name} if name else {})}
    grants = {"global": ["discussion.write"], "scoped": [{"entity": entity, "permissions": permissions}]}
    return whoami("fineGrained", fineGrained=grants)


def test_a_new_repo_passes_and_is_not_created(hub):
    check_destination(REPO, public=False)
    assert hub.repos == {}


def test_the_saved_login_is_used_and_no_token_is_refused(hub, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(BadInput, match=r"there is none.*hf auth login"):
        check_destination(REPO, public=False)
    (tmp_path / "hf-home").mkdir(exist_ok=True)
    (tmp_path / "hf-home" / "token").write_text(WRITE_TOKEN)
    check_destination(REPO, public=False)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("token", "cause"),
    [
        (READ_TOKEN, "read-only"),
        ("hf_revoked", "rejected the token"),
        ("hf_pasted\N{HORIZONTAL ELLIPSIS}", "characters that no token has"),
    ],
)
def test_a_useless_token_is_refused_and_not_shown(hub, monkeypatch, token, cause, exists):
    if exists:
        hub.seed(REPO)
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(BadInput, match=f"{cause}.*HF_TOKEN") as refusal:
        check_destination(REPO, public=False)
    assert token not in str(refusal.value)


@pytest.mark.parametrize(
    "description",
    [
        member("admin"),
        member("write"),
        member("contributor"),
        member(None),
        scoped("org", "Team", "repo.content.read", "repo.write"),
        scoped("org", "team", "repo.contribute.write"),
        scoped("model", TEAM_REPO, "repo.write"),
        scoped("org", None, "repo.write"),
        scoped("resource-group", "speech", "repo.write"),
        whoami("fineGrained"),
        {"type": "user", "name": "acme", "orgs": [], "auth": {"type": "oauth"}},
        {"type": "app", "name": "ci"},
    ],
)
def test_a_token_that_may_be_able_to_write_gets_to_try(hub, description):
    hub.accounts[WRITE_TOKEN] = Account(description)
    check_destination(TEAM_REPO, public=False)
    assert "whoami" in hub.requests and hub.repos == {}


@pytest.mark.parametrize(
    "description",
    [
        whoami("write"),
        member("read"),
        scoped("user", "acme", "repo.write"),
        scoped("org", "team", "repo.content.read", "discussion.write"),
        scoped("model", "team/another", "repo.write"),
    ],
)
def test_a_namespace_that_the_token_cannot_write_to(hub, description):
    hub.accounts[WRITE_TOKEN] = Account(description)
    with pytest.raises(BadInput, match=r"may not write.*'team'"):
        check_destination(TEAM_REPO, public=False)


def test_for_an_existing_repo_the_hubs_answer_outranks_the_role(hub):
    hub.seed(TEAM_REPO)
    hub.accounts[WRITE_TOKEN] = Account(member("read"), writes=(TEAM_REPO,))
    check_destination(TEAM_REPO, public=False)
    hub.accounts[WRITE_TOKEN] = Account(member("contributor"), reads=("team",))
    with pytest.raises(BadInput, match=f"may not write to {TEAM_REPO}"):
        check_destination(TEAM_REPO, public=False)


def test_a_server_without_the_write_check_is_no_refusal(hub):
    hub.seed(REPO)
    hub.fail("auth_check", 404)
    check_destination(REPO, public=False)
    assert "auth_check" in hub.requests


@pytest.mark.parametrize(("private", "fix"), [(False, "Add --public"), (True, "Drop --public")])
def test_visibility_must_be_the_one_asked(hub, private, fix):
    hub.seed(REPO, private=private)
    check_destination(REPO, public=not private)
    with pytest.raises(BadInput, match=fix):
        check_destination(REPO, public=private)


@pytest.mark.parametrize("name", ["sentiment", "acme/a/b", "acme/two words", "acme/"])
def test_a_malformed_name(hub, name):
    with pytest.raises(BadInput, match="NAMESPACE/NAME"):
        check_destination(name, public=False)


@pytest.mark.parametrize("route", ["info", "auth_check"])
def test_an_outage_is_not_taken_for_an_answer(hub, route):
    hub.seed(REPO, private=False)
    hub.fail(route, 503)
    with pytest.raises(TransientFault):
        check_destination(REPO, public=False)


def test_offline_mode_cannot_publish(hub, go_offline):
    go_offline()
    with pytest.raises(BadInput, match="HF_HUB_OFFLINE"):
        check_destination(REPO, public=False)
