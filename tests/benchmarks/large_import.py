"""Import a made-up ChatGPT export of 1 GB, twice, and check that memory stays within 300 MB.

python -m tests.benchmarks.large_import [MEGABYTES]
"""

import json
import random
import resource
import sys
import tempfile
import time
import uuid
from pathlib import Path

from longtalk.util.backends import open_backend
from longtalk.util.formats.importing import import_sessions

MOST_MEGABYTES = 300
WORDS = ["the", "window", "summary", "of", "dinner", "红烧肉", "and", "recipe", "naïve", "🙂", "because"]


def conversation(chance, paragraphs):
    mapping, parent = {}, None
    for number in range(chance.choice([4, 10, 20, 60, 400])):
        key = str(uuid.UUID(int=chance.getrandbits(128)))
        role, length = ("assistant", 6) if number % 2 else ("user", 1)
        message = {
            "id": key,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": 1_700_000_000 + number,
            "content": {"content_type": "text", "parts": ["\n\n".join(chance.sample(paragraphs, length))]},
            "metadata": {"model_slug": "gpt-4o", "citations": []},
            "recipient": "all",
        }
        mapping[key] = {"id": key, "parent": parent, "children": [], "message": message}
        parent = key
    return {"id": parent, "title": f"Chat {parent[:8]}", "mapping": mapping, "current_node": parent}


def write_export(path, size):
    chance = random.Random(1)
    paragraphs = [" ".join(chance.choices(WORDS, k=70)) for _ in range(500)]
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(
                (b"," if file.tell() else b"[") + json.dumps(conversation(chance, paragraphs)).encode()
            )
        file.write(b"]")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(megabytes=1000):
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "conversations.json")
        write_export(export, int(megabytes) * 1_000_000)
        for run in ("first", "second"):
            began = time.perf_counter()
            report = import_sessions(str(export), open_backend("file", Path(folder, "sessions")))
            messages = sum(each.messages for each in report.imported)
            print(
                f"{run} run of {megabytes} MB: {time.perf_counter() - began:.0f} s, "
                f"{len(report.imported):,} sessions and {messages:,} messages "
                f"imported, {len(report.unchanged):,} unchanged, peak memory {peak_megabytes():.0f} MB"
            )
    if report.imported or peak_megabytes() > MOST_MEGABYTES:
        sys.exit(
            f"Missed: memory must stay within {MOST_MEGABYTES} MB, and a second run must change nothing."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
