import pytest

from tests.support.server import Call, Failure, Reply


def test_the_request_is_like_a_turns(longtalk, endpoint):
    assert "Tools: accepted" in longtalk("doctor").out
    longtalk("Hi")
    trial, turn = endpoint.requests
    assert (trial["stream"], trial["messages"][0]["role"]) == (True, "system")
    assert all(each in trial["tools"] for each in turn["tools"])


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [("mock does not support tools", 0, "Tools: not supported"), ("Nope", 1, "only without tools")],
)
def test_a_refusal_of_the_tools_is_reported(longtalk, endpoint, words, status, said):
    endpoint.refuse = lambda request: Failure(400, words) if request.get("tools") else None
    result = longtalk("doctor")
    assert (result.status, said in result.out) == (status, True)


def test_no_tool_is_run(longtalk, endpoint):
    endpoint.script(Reply(tool_calls=[Call("list_files")]))
    assert (longtalk("doctor").status, len(endpoint.requests)) == (0, 1)
