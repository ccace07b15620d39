"""Answers for programs to read."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.command import COMMAND
from tests.support.server import Call, Failure, Reply


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_json_holds_the_answer_and_what_the_whole_turn_used(longtalk, endpoint, flags):
    Path("菜.txt").write_text("salt")
    endpoint.script(
        Reply(
            "Let me look.", tool_calls=[Call("read_file", {"path": "菜.txt"})], usage={"prompt_tokens": 700}
        ),
        Reply("放盐。", reasoning="It says salt.", usage={"prompt_tokens": 800}),
    )
    status, out, _ = longtalk("--json", "--session", "s", "What goes in?", *flags)
    answer = json.loads(out)
    assert (status, answer.pop("usage")["input_tokens"]) == (0, 1500)
    assert answer == {
        "text": "放盐。",
        "data": None,
        "session": "s",
        "model": "mock",
        "reasoning": "It says salt.",
        "finish_reason": "stop",
        "tool_calls": [{"name": "read_file", "args": {"path": "菜.txt"}, "failed": False}],
        "notices": [],
    }


def test_json_prints_nothing_for_a_failed_turn(longtalk, endpoint):
    endpoint.script(Failure(401))
    assert longtalk("--json", "Hi")[:2] == (1, "")


def test_stream_reaches_a_pipe_before_the_reply_is_whole(endpoint):
    endpoint.script(Reply("slow words " * 2000, delay=0.05))
    with subprocess.Popen(
        [*COMMAND, "--stream", "Hi"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.read(10) == b"slow words"
        run.terminate()


@pytest.mark.parametrize("flags", [[], ["--no-stream"], ["--stream"]])
@pytest.mark.parametrize("reason", ["length", "max_tokens"])
def test_a_reply_that_was_cut_off_says_so_on_stderr(longtalk, endpoint, flags, reason):
    endpoint.script(Reply("First, the", finish_reason=reason))
    status, out, err = longtalk("Hi", *flags)
    assert (status, out, "cut off" in err) == (0, "First, the\n", True)
