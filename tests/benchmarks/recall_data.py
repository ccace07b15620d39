"""Conversations with labelled evidence, read from LoCoMo's JSON or from JSON Lines."""

import json
import re
from dataclasses import dataclass
from datetime import datetime

UNANSWERABLE = 5  # LoCoMo's category of questions that the conversation doesn't answer


@dataclass
class Conversation:
    messages: list  # dicts as create_history takes them
    questions: list  # (text, positions of the evidence in messages)


def load(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".jsonl":
        return [_from_line(json.loads(line)) for line in text.split("\n") if line]
    return [_from_locomo(sample) for sample in json.loads(text)]


def _from_line(sample):
    positions = {turn["id"]: position for position, turn in enumerate(sample["turns"])}
    messages = [
        {"type": turn["role"], "name": turn["speaker"], "time": turn["time"], "content": turn["text"]}
        for turn in sample["turns"]
    ]
    questions = [(q["text"], {positions[id] for id in q["evidence"]}) for q in sample["questions"]]
    return Conversation(messages, questions)


def _from_locomo(sample):
    talk, messages, positions = sample["conversation"], [], {}
    for number in sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key)):
        time = datetime.strptime(talk[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y")
        for turn in talk[f"session_{number}"]:
            positions[_turn_ids(turn["dia_id"])[0]] = len(messages)
            messages.append(
                {
                    "type": "human" if turn["speaker"] == talk["speaker_a"] else "ai",
                    "name": turn["speaker"],
                    "time": time.isoformat(),
                    "content": f"{turn['text']} {turn.get('blip_caption', '')}".strip(),
                }
            )
    questions = []
    for qa in sample["qa"]:
        evidence = {positions[id] for id in _turn_ids(" ".join(qa["evidence"])) if id in positions}
        if evidence and qa["category"] != UNANSWERABLE:
            questions.append((qa["question"], evidence))
    return Conversation(messages, questions)


def _turn_ids(text):
    """A few of LoCoMo's labels are joined or misspelt: "D8:6; D9:17", "D:11:26"."""
    return [(int(session), int(turn)) for session, turn in re.findall(r"D:?(\d+):(\d+)", text)]
