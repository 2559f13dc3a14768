"""What the server refuses, asked over a real loopback socket."""

import httpx
import pytest

from oacbm_mm.cli.main import main
from oacbm_mm.teaching import session as sessions
from oacbm_mm.teaching.server import listen

PART = dict(kind="add part", name="stem")


@pytest.fixture
def served(begin, serve):
    session = begin()
    address = httpx.URL(serve(session))
    base = address.copy_with(query=None)
    with httpx.Client(base_url=base, params=address.params, trust_env=False) as client:
        yield session, client


def test_only_its_own_page_is_answered(served):
    session, client = served
    before = session.file.read_bytes()
    assert client.base_url.host == "127.0.0.1"
    for wrong, word in [
        (dict(params={"token": ""}), "token"),
        (dict(params={"token": "é"}), "token"),
        (dict(headers={"Host": "photos.example"}), "localhost"),
        (dict(headers={"Host": "localhost.example:80"}), "localhost"),
        (dict(headers={"Origin": "http://photos.example"}), "own page"),
        (dict(headers={"Origin": "http://127.0.0.1:1"}), "own page"),
        (dict(headers={"Origin": "null"}), "own page"),
    ]:
        replies = [client.get(path, **wrong) for path in ("/", "/api/status", "/photos/0/small")]
        for reply in (*replies, client.post("/api/edit", json=PART, **wrong)):
            assert reply.status_code == 403 and word in reply.json()["error"]
    assert session.file.read_bytes() == before
    assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.get("/photos/0/small").content.startswith(b"\xff\xd8")
    for path in (
        "/photos/..%2Fout%2Flabels.json/small",
        "/labels.json",
        "/docs",
        "/photos/-1/large",
    ):
        assert client.get(path).status_code in (400, 404)


def test_a_bad_request_gets_its_cause_and_changes_nothing(served):
    session, client = served
    before, click = session.file.read_bytes(), dict(kind="click", photo=0, part="petal")
    for body, words in [
        ({**click, "photo": 99}, "no photo 99"),
        ({**click, "part": "wing"}, "no part 'wing'"),
        ({**click, "x": 1.5}, "x is wrong"),
        (dict(kind="dance"), "dance"),
        (dict(kind="add part", name=" - "), "needs a letter"),
        (dict(kind="add part", name="PETAL"), "already a part"),
        (dict(kind="add class", name="a\x00b"), "control code"),
        (dict(kind="add class", name="x" * 70_000), "at most 65536 bytes"),
        (dict(kind="class", photo=0, object="rose"), "no class 'rose'"),
        (dict(kind="remove class", object="flax"), "has photos"),
        (dict(kind="answer", photo=0, part="petal", attribute="tall", present=True), "no concept"),
    ]:
        reply = client.post("/api/edit", json=body)
        assert reply.is_client_error and words in reply.json()["error"]
    broken = client.post("/api/edit", content="{", headers={"Content-Type": "application/json"})
    assert broken.status_code == 400 and "JSON" in broken.json()["error"]
    assert session.file.read_bytes() == before and not session.earlier.top


def test_an_answer_that_cannot_be_written_is_not_taken(served, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device", "labels.json")

    session, client = served
    monkeypatch.setattr(sessions, "write_answers", full)
    assert "not kept. labels.json: No space" in client.post("/api/edit", json=PART).json()["error"]
    assert session.now.parts == ("petal",) and not session.earlier.top


def test_a_busy_port_is_named(photos, tmp_path, capsys):
    with listen(0) as busy:
        port = str(busy.getsockname()[1])
        assert main(["teach", str(photos), "--out", str(tmp_path / "o"), "--port", port]) == 2
    assert f"Cannot listen on port {port}: Address already in use." in capsys.readouterr().err
