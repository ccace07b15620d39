import asyncio
from functools import partial, reduce
from operator import add

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from tests.support.providers import AnthropicServer, KimiServer, OllamaServer, ResponsesServer
from tests.support.providers.anthropic import BINDING_BETA
from tests.support.server import Call, Failure, MockServer, Reply

SERVERS = {
    "chat": (MockServer, {}),
    "anthropic": (AnthropicServer, {}),
    "older anthropic": (partial(AnthropicServer, binding=False), {}),
    "responses": (ResponsesServer, {}),
    "unstored responses": (ResponsesServer, {"store": False}),
    "openai chat": (
        ResponsesServer,
        {"model": "gpt-5.6", "use_responses_api": False, "reasoning_effort": "none"},
    ),
    "ollama": (OllamaServer, {"reasoning": True}),
    "kimi": (KimiServer, {"extra_body": {"thinking": {"type": "disabled"}}}),
}
HI, MORE = HumanMessage("Hi"), HumanMessage("More")
CALLING = Reply("Looking.", "Hmm.", [Call("ls", {"path": "a"})])


@tool
def ls(path: str) -> str:
    """List a folder."""
    return "notes.txt"


@pytest.fixture(params=SERVERS)
def pair(request):
    make, options = SERVERS[request.param]
    with make() as server:
        yield server, server.model(**options)


def exchange(id="a", result="notes.txt"):
    call = AIMessage("", tool_calls=[{"id": id, "name": "ls", "args": {}}])
    return [HI, call, ToolMessage(result, tool_call_id=id)]


def image(size=4):
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}


def tool_loop(server, model):
    server.script(CALLING)
    reply = model.invoke([HI])
    return [HI, reply, ToolMessage("notes.txt", tool_call_id=reply.tool_calls[0]["id"])]


def without(message, kind):
    return message.model_copy(update={"content": [b for b in message.content if b["type"] != kind]})


def refused(model, messages, words):
    with pytest.raises((anthropic.APIStatusError, openai.APIStatusError)) as caught:
        model.invoke(messages)
    assert words in str(caught.value.body)
    return caught.value


def run(agent, messages, how):
    async def last():
        return [part async for part in agent.astream(state, stream_mode=modes)][-1][1]

    state, modes = {"messages": messages}, ["messages", "values"]
    return {
        "invoke": lambda: agent.invoke(state),
        "stream": lambda: list(agent.stream(state, stream_mode=modes))[-1][1],
        "ainvoke": lambda: asyncio.run(agent.ainvoke(state)),
        "astream": lambda: asyncio.run(last()),
    }[how]()["messages"]


@pytest.mark.parametrize("how", ["invoke", "stream", "ainvoke", "astream"])
def test_stock_agent_passes_a_tool_conversation(pair, how):
    server, model = pair
    server.script(CALLING, "One file.", "Bye.")
    agent = create_agent(model, [ls], system_prompt="Be brief.")
    assert run(agent, [*run(agent, [HI], how), MORE], how)[-1].text == "Bye."
    request = server.requests[-1]
    assert server.rejections == []
    assert server.offers_tools(request)
    assert request.get("stream") or "stream" not in how
    assert server.transcript(request) == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", 'Looking.\nls({"path": "a"})'),
        ("tool", "notes.txt"),
        ("assistant", "One file."),
        ("user", "More"),
    ]


def test_refuse_hook_uses_up_no_reply(pair):
    server, model = pair
    server.script("Kept.")
    server.refuse = lambda request: (
        Failure(400, "Nope") if ("user", "Hi") in server.transcript(request) else None
    )
    with pytest.raises(Exception, match="Nope"):
        model.invoke([HI])
    reply = model.invoke([MORE])
    assert (reply.text, server.rejections) == ("Kept.", ["Nope"])
    assert reply.usage_metadata["input_tokens"] == server.tokens(server.requests[-1])


def test_a_stream_can_be_cut(pair):
    server, model = pair
    server.script(Reply("x" * 100, cut_after=5))
    assert 0 < len(reduce(add, model.stream([HI])).text) <= 40


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("make", "search", "kind"),
    [
        (AnthropicServer, {"type": "web_search_20250305", "name": "web_search"}, "web_search_tool_result"),
        (ResponsesServer, {"type": "web_search"}, "web_search_call"),
    ],
)
def test_a_search_must_come_back_whole(make, search, kind, stream):
    with make() as server:
        server.script(Reply("Sunny.", searches=["weather"]))
        model = server.model().bind_tools([search])
        reply = model.invoke([HI], stream=stream)
        model.invoke([HI, reply, MORE])
        refused(model, [HI, without(reply, kind), MORE], "search" if make is AnthropicServer else "following")


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [
        (AnthropicServer, "stop_reason", "max_tokens"),
        (ResponsesServer, "status", "incomplete"),
        (OllamaServer, "done_reason", "length"),
    ],
)
def test_output_limit_is_reported_in_each_dialect(make, field, value):
    with make(default=Reply("Half", finish_reason="length")) as server:
        for reply in server.model().invoke([HI]), reduce(add, server.model().stream([HI])):
            assert reply.response_metadata[field] == value


@pytest.mark.parametrize(
    ("make", "messages", "words"),
    [
        (AnthropicServer, exchange()[::2], "unexpected `tool_use_id`"),
        (AnthropicServer, [*exchange()[:2], MORE], "without `tool_result`"),
        (AnthropicServer, exchange() * 2, "must be unique"),
        (AnthropicServer, [HI, AIMessage("Well")], "must end with a user"),
        (AnthropicServer, [HumanMessage(" ")], "non-whitespace"),
        (AnthropicServer, [HumanMessage([{"type": "odd"}])], "Input tag"),
        (AnthropicServer, [HumanMessage([{"type": "image", "source": {}, "odd": 1}])], "Extra inputs"),
        (AnthropicServer, exchange(result=[image(6 * 2**20)]), "5 MB"),
        (AnthropicServer, [HumanMessage([image(5 * 2**20)] * 7)], "request_too_large"),
        (AnthropicServer, [HumanMessage("word " * 600)], "604 tokens > 500 maximum"),
        (ResponsesServer, exchange()[::2], "No tool call found"),
        (ResponsesServer, exchange()[:2], "No tool output found"),
        (ResponsesServer, exchange("a" * 65), "maximum length 64"),
        (ResponsesServer, [HI, AIMessage([{"type": "text", "text": "A", "id": "a"}]), MORE], "with 'msg'"),
        (ResponsesServer, [HumanMessage("word " * 600)], "exceeds the context window"),
        (KimiServer, [HumanMessage("word " * 600)], "token limit: 500"),
    ],
)
def test_bad_requests_are_refused(make, messages, words):
    with make(window=500) as server:
        refused(server.model(), messages, words)


def test_anthropic_refuses_odd_ids():
    # LangChain would mend the id, so the SDK sends it.
    use = {"type": "tool_use", "id": "functions.ls:0", "name": "ls", "input": {}}
    with (
        AnthropicServer() as server,
        anthropic.Anthropic(base_url=server.origin, api_key="key") as client,
        pytest.raises(anthropic.BadRequestError, match="should match pattern"),
    ):
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "assistant", "content": [use]}])


def test_anthropic_takes_media_in_results():
    pdf = {"type": "file", "base64": "AAAA", "mime_type": "application/pdf"}
    with AnthropicServer() as server:
        server.model().invoke(exchange(result=[image(), pdf]))
        assert server.transcript(server.requests[0])[-1] == ("tool", "[image]\n[file]")


def test_anthropic_binds_thinking_to_what_came_before():
    with AnthropicServer() as server, AnthropicServer() as other:
        model = server.model()
        loop = tool_loop(server, model)
        refused(model, [SystemMessage("New"), *loop], "bound to a different")
        refused(model, [MORE, *loop[1:]], "bound to a different")
        refused(model.bind_tools([ls]), loop, "bound to a different")
        refused(other.model(), loop, "Invalid `signature` in `thinking` block")
        cached = HumanMessage([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])
        model.invoke([cached, *loop[1:]])
        model.invoke([MORE, without(loop[1], "thinking"), loop[2]])


def test_anthropic_lets_thinking_go_from_either_end_but_not_the_middle():
    def history(*bare):
        return [without(m, "thinking") if index in bare else m for index, m in enumerate(messages)]

    with AnthropicServer() as server:
        model, messages = server.model(), [HI]
        for _ in range(3):
            messages += [model.invoke(messages), MORE]
        for bare in [1], [1, 3], [5], [1, 5], [1, 3, 5]:
            model.invoke(history(*bare))
        refused(model, history(3), "messages.5.content.0")
        refused(model, [*messages, model.invoke(history(1, 3, 5)), MORE], "messages.7.content.0")


def test_anthropic_drops_stale_thinking_on_request():
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    with AnthropicServer() as server:
        edited = [MORE, *tool_loop(server, server.model())[1:]]
        server.model(thinking=thinking, betas=[BINDING_BETA]).invoke(edited)
        assert server.dropped == ["messages.1.content.0"]
        refused(server.model(thinking=thinking), edited, "block_binding: Extra inputs")


def test_older_anthropic_needs_only_the_thinking_of_the_open_loop():
    with AnthropicServer(binding=False) as server:
        model = server.model()
        _, call, result = tool_loop(server, model)
        model.invoke([MORE, call, result])
        model.invoke([HI, without(call, "thinking"), result, AIMessage("Done."), MORE])
        refused(model, [HI, without(call, "thinking"), result], "must start with a thinking block")


def test_responses_keeps_reasoning_and_its_item_together():
    with ResponsesServer() as server, ResponsesServer() as other:
        model = server.model()
        _, call, result = tool_loop(server, model)
        nameless = AIMessage([call.content[0], {"type": "text", "text": "Looking."}])
        refused(model, [HI, nameless, MORE], "without its required following item")
        refused(model, [HI, without(call, "reasoning"), result], "without its required 'reasoning' item")
        refused(other.model(), [HI, call, result], "invalid_encrypted_content")
        model.invoke([HI, call, result])
        assert server.lost_phases == []
        model.invoke([HI, AIMessage(call.text, tool_calls=call.tool_calls), result])
        assert server.lost_phases == ["Looking."]


def test_openai_chat_completions_has_rules_of_its_own():
    with ResponsesServer() as server:
        model = server.model(model="gpt-5.6-luna", use_responses_api=False)
        model.invoke([HI, HumanMessage([{"type": "text", "text": "See"}, image()])])
        refused(model.bind_tools([ls]), [HI], "use /v1/responses")
        refused(model, exchange(result=[image()]), "only allowed for messages with role 'user'")
        refused(model, [HumanMessage([{"type": "odd"}])], "Invalid value: 'odd'")
        refused(model, exchange("a" * 41), "maximum length 40")
        refused(model, exchange()[:2], "must be followed by tool messages")
        refused(model, exchange()[::2], "must be a response to")


def test_ollama_silently_drops_the_oldest_messages():
    messages = [SystemMessage("Rules"), HumanMessage("word " * 3000), AIMessage("Yes"), MORE]
    with OllamaServer() as server:
        server.model(num_ctx=4096).invoke(messages)
        assert server.cuts == []
        reply = server.model().invoke(messages)
        [cut] = server.cuts
        assert (cut.sent, cut.read, reply.response_metadata["prompt_eval_count"]) == (3019, 15, 15)
        assert [text for _, text in server.transcript(server.requests[-1])] == ["Rules", "Yes", "More"]
        assert server.model().invoke(messages[:2]).response_metadata["prompt_eval_count"] == 2048


def test_kimi_needs_reasoning_and_its_own_ids():
    def send(id, reasoning, path="a"):
        call = {"id": id, "type": "function", "function": {"name": "ls", "arguments": f'{{"path":"{path}"}}'}}
        messages = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "tool_calls": [call], "reasoning_content": reasoning},
            {"role": "tool", "tool_call_id": id, "content": "notes.txt"},
        ]
        model.client.create(model="kimi-k2.5", messages=messages)

    with KimiServer() as server:
        model = server.model()
        refused(model, tool_loop(server, model), "reasoning_content is missing")
        send("functions.ls:0", " ")
        send("call_1", " ", path="b")
        with pytest.raises(openai.BadRequestError, match="reasoning_content is missing"):
            send("functions.ls:0", "")
        with pytest.raises(openai.BadRequestError, match="not the one that was issued"):
            send("functions_ls_0", " ")
