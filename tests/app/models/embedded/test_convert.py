import gguf
import pytest

from longtalk.app.models.embedded import serve
from longtalk.util.errors import FormatError, ModelError
from tests.app.models.embedded.tiny import BYTE_LEVEL, write_model

pytestmark = pytest.mark.usefixtures("cache")


def test_every_float_type_and_sharding_gives_the_same_weights(tmp_path, cache):
    for dtype, shards in [("BF16", 1), ("F16", 3), ("F32", 2)]:
        serve(str(write_model(tmp_path / dtype, dtype=dtype, shards=shards)))
    first, second, third = (
        {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}
        for path in cache.glob("*/*.gguf")
    )
    assert len(first) == 11
    assert first == second == third


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path, cache, restart):
    folder = write_model(tmp_path / "模型 one")
    serve(str(folder))
    (converted,) = cache.glob("*/*.gguf")
    written = converted.stat().st_mtime_ns
    assert serve(str(folder / "model.safetensors")).name == "模型 one"
    assert converted.stat().st_mtime_ns == written
    restart()
    write_model(folder, config={"max_position_embeddings": 512})
    assert serve(str(folder)).context_window == 512


def test_an_interrupted_conversion_leaves_no_model_behind(tmp_path, cache, monkeypatch):
    def interrupt(*progress):
        raise KeyboardInterrupt

    source = str(write_model(tmp_path / "tiny"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("longtalk.app.models.embedded.convert.report_progress", interrupt)
        serve(source)
    assert {path.name for path in cache.glob("*/*")} <= {"lock"}
    assert serve(source).name == "tiny"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": {"model_type": "gpt2"}}, "architecture is 'gpt2'"),
        ({"config": {"rope_scaling": {"rope_type": "llama3"}}}, "rotary"),
        ({"config": {"num_key_value_heads": 2}}, "don't match"),
        ({"config": {"intermediate_size": 96}}, "wrong shape"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Metaspace"}}}, "tokenizer"),
        ({"tokenizer": {"pre_tokenizer": {**BYTE_LEVEL, "add_prefix_space": True}}}, "tokenizer"),
        ({"tokenizer": {"normalizer": {"type": "NFC"}}}, "tokenizer"),
        ({"tokenizer": {"post_processor": {"type": "TemplateProcessing"}}}, "tokenizer"),
        ({"tokenizer": {"model": {"type": "Unigram"}}}, "tokenizer"),
        ({"template": None}, "no chat_template"),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(change, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        serve(str(write_model(tmp_path / "tiny", **change)))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("kept", [0, 20, -10])
def test_a_file_cut_short_is_reported(name, kept, tmp_path):
    file = write_model(tmp_path / "tiny") / name
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(FormatError, match="damaged"):
        serve(str(file.parent))


def test_a_missing_shard_is_reported(tmp_path):
    folder = write_model(tmp_path / "tiny", shards=3)
    (folder / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(FormatError, match="2 of 3"):
        serve(str(folder))


def test_quantised_weights_are_refused(tmp_path):
    with pytest.raises(FormatError, match="I32"):
        serve(str(write_model(tmp_path / "tiny", dtype="I32")))
