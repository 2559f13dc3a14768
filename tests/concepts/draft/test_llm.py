import json

import pytest

from oacbm_mm.concepts.draft import LocalLLM, ServerLLM, draft_tree
from oacbm_mm.errors import UserError
from tests.concepts.draft.mocks import completion, serving

KEY = "test-key-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        yield server


@pytest.fixture
def draft(server, tmp_path):
    def draft(objects=("cat",), **options):
        llm = ServerLLM(server.url, "mock", KEY, **{"retries": 2, "workers": 1, **options})
        return draft_tree(objects, llm, encoder=None, cache=tmp_path)

    return draft


def fault(status, **error):
    return status, {"error": {"message": f"refused {KEY}", **error}}


def test_rate_limits_and_passing_faults_are_waited_out(server, draft, tmp_path):
    server.plan = [fault(429), fault(503)]
    assert draft().parts == ("head", "tail")
    assert server.requests[0] == server.requests[2]
    assert server.keys == {f"Bearer {KEY}"}
    assert not any(KEY in file.read_text() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (completion("{parts: head}"), "not valid JSON"),
        (completion(None), "no JSON object"),
        (completion('{"parts": [1]}'), "parts.0"),
    ],
)
def test_malformed_replies_are_asked_again(server, draft, reply, reason):
    server.plan = [reply]
    assert draft().parts == ("head", "tail")
    assert reason in server.requests[1]["messages"][-1]["content"]


def test_a_lasting_rate_limit_stops_the_run_and_the_next_resumes(server, draft):
    server.plan = [None, *[fault(429)] * 3]
    with pytest.raises(UserError, match=r"429.*lower --llm-workers"):
        draft()
    server.requests.clear()
    draft()
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (fault(401), "OACBM_LLM_KEY"),
        (fault(404), "model name 'mock'"),
        ((200, {"hello": "world"}), "not with a chat completion"),
        ((0, None), "server is running"),
    ],
)
def test_faults_are_explained_without_the_key(server, draft, reply, message):
    server.plan = [reply]
    with pytest.raises(UserError, match=message) as caught:
        draft(retries=0)
    assert KEY not in str(caught.value)


def test_options_that_a_reasoning_model_refuses_are_changed(server, draft):
    server.plan = [fault(400, param="max_tokens"), fault(400, param="temperature")]
    draft(max_tokens=99)
    assert server.requests[-1].keys() == {
        "model",
        "messages",
        "max_completion_tokens",
        "response_format",
    }
    assert server.requests[-1]["max_completion_tokens"] == 99


def budgets(server):
    return [one.get("max_tokens") or one["max_completion_tokens"] for one in server.requests]


@pytest.mark.parametrize(
    "cut",
    [
        completion("", "length"),
        completion('<think>maybe {"parts": ["x"]}', "length"),
        fault(400, message="Could not finish: max_tokens or model output limit was reached."),
    ],
)
def test_a_cut_reply_raises_the_budget_for_the_rest_of_the_run(server, draft, cut):
    server.rule = lambda request: cut if request["max_tokens"] < 9000 else None
    assert draft().parts == ("head", "tail")
    assert budgets(server)[:4] == [2048, 8192, 32768, 32768]
    assert server.requests[0]["messages"] == server.requests[2]["messages"]


def test_at_the_most_tokens_a_shorter_reply_is_asked_for(server, draft):
    server.plan = [completion('{"parts": ["hea', "length")] * 3
    assert draft(max_tokens=10).parts == ("head", "tail")
    assert budgets(server)[:4] == [10, 40, 160, 160]
    assert "cut off" in server.requests[3]["messages"][-1]["content"]


def test_a_budget_that_the_server_refuses_is_not_tried_again(server, draft):
    cut = completion("", "length")
    server.plan = [cut, fault(400, param="max_tokens"), cut]
    assert draft().parts == ("head", "tail")
    assert budgets(server)[:4] == [2048, 8192, 2048, 2048]


def objects_in(schema):
    if isinstance(schema, dict):
        yield from [schema] * (schema.get("type") == "object")
        for value in schema.values():
            yield from objects_in(value)


def test_each_question_asks_for_a_strict_schema(server, draft):
    server.plan = [None, completion('{"head": ["cat-like"], "tail": ["thin", "long"]}')]
    draft()
    formats = [request["response_format"]["json_schema"] for request in server.requests]
    keys = [one["schema"]["required"] for one in formats]
    assert keys == [["parts"], ["head", "tail"], ["attribute"], ["groups"]]
    for one in objects_in(dict(enumerate(formats))):
        assert (one["required"], one["additionalProperties"]) == (list(one["properties"]), False)


@pytest.mark.parametrize(("status", "known"), [(400, "json_object"), (422, None), (500, None)])
def test_a_server_without_schemas_gets_what_it_takes(server, draft, status, known):
    def kind(request):
        return request.get("response_format", {}).get("type")

    server.rule = lambda request: None if kind(request) == known else fault(status)
    assert draft(retries=0).parts == ("head", "tail")
    assert set(map(kind, server.requests[2:])) == {known}


def test_a_spent_quota_is_not_waited_for(server, draft):
    server.plan = [fault(429, type="insufficient_quota", code="insufficient_quota")]
    with pytest.raises(UserError, match="out of credit"):
        draft()
    assert len(server.requests) == 1


def test_workers_do_not_change_the_tree(draft, tmp_path):
    objects = [f"animal {letter}" for letter in "abcdef"]
    together = draft(objects, workers=4)
    for file in tmp_path.iterdir():
        file.unlink()
    assert draft(objects) == together


@pytest.mark.slow
def test_a_real_local_model(tmp_path):
    """A model this small may or may not give a usable attribute; either outcome must replay."""

    def outcome(replay):
        llm = LocalLLM("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=64)
        options = {"cache": tmp_path, "attempts": 2, "replay": replay}
        try:
            return draft_tree(["zebra", "bicycle"], llm, {"bicycle": ["wheel"]}, **options).rows
        except UserError as error:
            assert "no usable attribute" in str(error)
            return None

    first = outcome(replay=False)
    attempts = [a for file in tmp_path.iterdir() for a in json.loads(file.read_text())["attempts"]]
    assert any(not attempt["problem"] for attempt in attempts)
    assert outcome(replay=True) == first
