import time

import httpx2
import pytest

from longtalk.app.models.embedded import serve

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def server():
    return serve("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def client(server):
    key = {"Authorization": f"Bearer {server.api_key}"}
    with httpx2.Client(base_url=server.base_url.removesuffix("/v1"), headers=key, timeout=120) as client:
        yield client


def ask(client, *turns, **options):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    request = {"messages": messages, "temperature": 0, "max_tokens": 16, **options}
    return client.post("/v1/chat/completions", json=request).json()


def test_smollm_is_described_as_english_without_tools(server):
    assert (server.name, server.uses_tools, server.knows_chinese) == ("SmolLM2-135M-Instruct", False, False)


def test_the_converted_model_knows_facts_and_reads_its_context(client):
    fact = ask(client, "What is the capital of France?")
    recalled = ask(client, "My dog is called Biscuit.", "What a nice name!", "What is my dog called?")
    assert "Paris" in fact["choices"][0]["message"]["content"]
    assert "Biscuit" in recalled["choices"][0]["message"]["content"]


def test_text_is_split_as_the_original_tokenizer_splits_it(client):
    text = "It's 2048,  naïve 你 🙂\n\tx<|im_end|>"
    # From the tokenizers library, with the model's own tokenizer.json.
    expected = [1589, 506, 216, 34, 32, 36, 40, 28, 216, 15486, 46494, 216, 18645, 250, 47526]
    expected += [198, 197, 104, 2]
    assert client.post("/tokenize", json={"content": text}).json()["tokens"] == expected


def test_the_next_turn_reuses_the_prompt_already_read(client):
    first = ask(client, "Name a colour.", max_tokens=1)
    second = ask(client, "Name a colour.", "Blue.", "Another?", max_tokens=1)
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"] - 1


def test_too_long_a_prompt_is_an_error_that_names_the_window(client, server):
    error = ask(client, "word " * server.context_window)["error"]
    assert (error["type"], error["n_ctx"]) == ("exceed_context_size_error", server.context_window)


def test_closing_a_stream_stops_the_reply(client):
    request = {"prompt": "Once upon a time", "n_predict": 500, "ignore_eos": True, "temperature": 0}
    with client.stream("POST", "/completion", json={**request, "stream": True}) as response:
        next(response.iter_lines())
    while (slot := client.get("/slots").json()[0])["is_processing"]:
        time.sleep(0.1)
    assert slot["next_token"][0]["n_decoded"] < 500
