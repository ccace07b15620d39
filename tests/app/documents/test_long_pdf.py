"""A document far larger than the window is answered from by recall, with its page numbers."""

import random
import re
from pathlib import Path

from tests.support.command import sent
from tests.support.documents import pdf

WORDS = [
    "the",
    "board",
    "met",
    "to",
    "review",
    "costs",
    "staff",
    "sales",
    "stock",
    "plans",
    "and",
    "results",
    "for",
    "each",
    "region",
    "during",
    "spring",
]
FACTS = {
    150: ("The ferry to Osterby leaves from pier seventeen.", "Which pier does the ferry to Osterby use?"),
    12: ("The boiler warranty expires in October 2031.", "When does the boiler warranty expire?"),
    288: ("Marguerite keeps the archive key in a teapot.", "Where does Marguerite keep the archive key?"),
    1: ("Our auditor is called Quillfeather.", "Who is our auditor?"),
    300: ("The penalty for lateness is ninety crowns.", "What is the penalty for lateness?"),
}


def page(number):
    words = random.Random(number)
    lines = [" ".join(words.choices(WORDS, k=14)).capitalize() + "." for _ in range(30)]
    if number in FACTS:
        lines[20] = FACTS[number][0]
    return "\n".join(lines)


def test_each_question_about_300_pages_gets_its_passage_and_page_in_a_small_window(longtalk, endpoint):
    Path("report.pdf").write_bytes(pdf(*map(page, range(1, 301))))
    endpoint.window = 8000
    for turn, (number, (fact, question)) in enumerate(FACTS.items()):
        how = ["-c"] if turn else ["-f", "report.pdf"]
        assert longtalk(*how, question, "--context-window", 8000).status == 0
        before, found, _ = sent(endpoint).partition(fact)
        assert found, question
        assert re.findall(r"page (\d+)", before)[-1] == str(number)
    assert endpoint.rejections == []
