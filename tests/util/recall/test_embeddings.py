import sys

import pytest
from langchain_core.embeddings import Embeddings

from longtalk.util.errors import UsageError
from longtalk.util.recall import vectors
from longtalk.util.recall.embeddings import LocalEmbeddings

PETS, FOOD = ("puppy", "dog"), ("soup", "supper")


class Topics(Embeddings):
    """A dimension for each topic, and one for everything else."""

    def __init__(self, *topics, model="topics", step=1):
        self.topics, self.model, self.step = topics, model, step
        self.embedded, self.fault = [], None

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        if self.fault:
            return self.fault()
        found = [float(any(word in text for word in topic)) for topic in self.topics]
        return [*found, float(not any(found))][:: self.step]


@pytest.fixture
def chat(on_disk):
    return on_disk().say("We adopted a puppy.").chatter()


def test_embeddings_find_what_shares_no_word_with_the_question(chat):
    assert chat.recalled("Any dog?") == ""
    assert "puppy" in chat.recalled("Any dog?", embeddings=Topics(PETS, FOOD), tokens=140)


def test_a_passage_is_embedded_once(chat):
    chat.recalled("dog", embeddings=Topics(PETS))
    later = Topics(PETS)
    assert "puppy" in chat.say("New.").recalled("dog", embeddings=later)
    assert later.embedded == [vectors.PROBE, "New."]


def test_hidden_messages_are_neither_embedded_nor_recalled(chat):
    chat.say("A secret puppy.").history.undo()
    model = Topics(PETS)
    assert "secret" not in chat.recalled("dog", embeddings=model)
    assert "A secret puppy." not in model.embedded


def test_vectors_of_different_models_never_mix(chat):
    for model in (
        Topics(PETS, FOOD),
        Topics(PETS, FOOD, step=-1),
        Topics(FOOD, PETS, model="other"),
        Topics(PETS),
    ):
        assert chat.excerpts("dog", embeddings=model, tokens=140).ids == (1,)


def test_a_backlog_is_embedded_over_several_turns_newest_first(chat, monkeypatch):
    monkeypatch.setattr(vectors, "BACKLOG_SECONDS", 0)
    monkeypatch.setattr(vectors, "BATCH", 8)
    model = Topics(PETS)
    assert ["puppy" in chat.recalled("dog", embeddings=model) for _ in range(3)] == [False, False, True]
    assert len(model.embedded) == 1 + 21


def refuse():
    raise ConnectionError("bad key sk-secret")


@pytest.mark.parametrize("fault", [refuse, list, lambda: None, lambda: [float("nan")] * 2])
def test_failing_embeddings_fall_back_to_words_with_one_warning(chat, caplog, monkeypatch, fault):
    monkeypatch.setattr(vectors, "PAUSE_SECONDS", 0)
    model = Topics(PETS)
    model.fault = fault
    for _ in range(2):
        assert "puppy" in chat.recalled("puppy", embeddings=model)
    [warning] = caplog.messages
    assert "by words" in warning
    assert "sk-secret" not in warning
    model.fault = None
    assert "puppy" in chat.recalled("dog", embeddings=model)


def test_a_failed_endpoint_is_left_alone_for_a_while(chat):
    model = Topics(PETS)
    model.fault = refuse
    chat.recalled("dog", embeddings=model)
    model.fault = None
    assert chat.recalled("dog", embeddings=model) == ""


def test_local_embeddings_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"extra \[embeddings\]"):
        LocalEmbeddings()


@pytest.mark.real_model
def test_the_local_model_finds_a_paraphrase_and_nothing_for_a_stranger(chat, caplog):
    model = LocalEmbeddings()
    chat.say("我喜欢红烧肉", "odd \ud800 text " + "a1-" * 2000)
    assert "puppy" in chat.recalled("Do I own a dog?", embeddings=model, tokens=140)
    assert chat.recalled("Explain quantum entanglement", embeddings=model) == ""
    assert not [record for record in caplog.records if record.name == "longtalk"]
