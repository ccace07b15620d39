import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk.app.cli.terminal.markdown.blocks import MarkdownStream


def rendered(*chunks, width=40):
    stream = MarkdownStream(lambda: width)
    rows = []
    for chunk in chunks:
        rows += stream.feed(chunk)
        assert all(row.cell_len <= width for row in stream.preview())
    return rows + stream.end()


def shown(*chunks, width=40):
    return [row.plain for row in rendered(*chunks, width=width)]


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("\n# Title\n\n\n**Bold** and `code`\n\n", ["Title", "", "Bold and code"]),
        ("- one\n  - two\n10. ten", ["• one", "  • two", "10. ten"]),
        ("> quoted\n>\n> - item", ["▌ quoted", "▌", "▌ • item"]),
        ("[docs](https://a.example/中)", ["docs (https://a.example/中)"]),
        ("<https://a.example> ![cat](c.png)", ["https://a.example cat (c.png)"]),
        ("**注意：**这样", ["注意：这样"]),
        ("a &#x202E; b", ["a <U+202E> b"]),
        ("|a|名字|\n|-:|-|\n|100|x|y|", ["  a  名字", "───  ─────", "100  x | y"]),
    ],
)
def test_markdown_is_rendered(source, rows):
    assert shown(source) == rows


@pytest.mark.parametrize(
    "source",
    [
        "<div>\nList<T> <!-- note -->\n</div>",
        "[red]text[/red] :smile:",
        r"so \(x^2\) and \[y\]",
        "__init__.py is 2*3*4 or 2**3**4",
        "ls | wc\nthat counts",
        "[1]: https://a.example",
        "    indented = *a* + b",
        "```make\n# a *b*\n\n\n\tcc | x\n```",
        "````md\n```\n**a**\n```\n````",
    ],
)
def test_text_that_only_looks_like_markup_stays_as_written(source):
    assert shown(source) == source.split("\n")


def test_a_list_item_wraps_under_its_own_text_and_between_chinese_characters():
    assert shown("- 用 Python 写一个程序，好吗", width=20) == ["• 用 Python 写一个程", "  序，好吗"]


def test_a_table_too_wide_for_the_terminal_is_stacked():
    rows = shown("|first|second|third|\n|-|-|-|\n|apple|banana|cherry|", width=16)
    assert rows[1:] == ["first: apple", "second: banana", "third: cherry"]


def test_a_string_of_several_lines_keeps_its_colour():
    _, _, inside, _, after, _ = rendered('```python\nx = """a\nreturn\n"""\nreturn\n```')
    assert inside.plain == after.plain == "return"
    assert inside.spans[0].style != after.spans[0].style


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "some **bold** "),
        ("", "汉字"),
        ("", "x"),
        ("", "- item\n"),
        ("```\n", "x\n"),
        ("|a|\n|-|\n", "|x|\n"),
    ],
)
def test_the_part_that_is_redrawn_stays_short_however_long_the_block(opening, unit):
    stream = MarkdownStream(lambda: 80)
    stream.feed(opening)
    for _ in range(30):
        assert "*" not in "".join(row.plain for row in stream.feed(unit * 47))
        assert len(stream.preview()) < 20


def test_a_pause_gives_up_the_unfinished_line_and_keeps_the_block():
    stream = MarkdownStream(lambda: 40)
    before = stream.feed("```\nfirst") + stream.pause()
    after = stream.feed("\n# not a heading") + stream.end()
    assert [row.plain for row in before] == ["```", "first"]
    assert [row.plain for row in after] == ["# not a heading"]


MATHS_MARKS = ["$", "$$", "\\[", "\\]", "\\", "\\begin{a}"]
MARKS = ["\n", "\n\n", " ", "\t", "- ", "1. ", "> ", "# ", "**", "*", "`", "\n```\n", "|", "\n|a|b|\n|-|-|\n"]
pieces = st.lists(
    st.sampled_from([*MARKS, *MATHS_MARKS, "[", "](", ")", "<b>", "Q", "汉Q字", "Q word " * 100]), max_size=25
)


@given(pieces, st.integers(10, 90))
def test_chunks_make_no_difference_and_no_word_is_lost(chunks, width):
    source = "".join(chunks)
    rows = shown(*chunks, width=width)
    assert rows == shown(source, width=width)
    assert "".join(rows).count("Q") >= source.count("Q")


def test_a_line_break_tag_in_a_cell_is_a_space_except_in_code():
    assert shown("|a|\n|-|\n|one<br>two `<br>`|")[-1] == "one two <br>"


MATHS = [
    "\\[\na\n- b\n+ c\n* d\n> e\n1. f\n---\n\\]",
    "$$\n|x|y|\n|-|-|\n\n- \\|v\\| *a* b\n$$",
    "so $$ a *b* c\n- d $$ and \\( e\n+ f \\)",
    "\\begin{align*}\n  a &= b \\\\[2pt]\n\n  - c &amp; _d_ \\\\\n\\end{align*}",
    "$\na\n- b\n$ and $\\alpha *x* y\n- z$",
    "\\[ |x|\n- y \\]",
    r"$\{1, 2\}$ and $\|v\|$ or \(a\,b\_c\!\)",
    r"\{1, 2\}, \|v\| and a\,b \\ c",
    r"$a^* + b^*$, $(x)_1 (y)_2$, $[f](x)$",
    r"设$x^*$与$y^*$，$\$5 \#$",
    r"$ a^* \_ b^* $ and $2^* \# 3$",
]


@pytest.mark.parametrize("source", MATHS)
def test_maths_is_shown_as_written_at_every_moment_and_markdown_goes_on_after_it(source):
    stream, rows = MarkdownStream(lambda: 60), []
    for count, character in enumerate(source, 1):
        rows += stream.feed(character)
        assert "\n".join(row.plain for row in rows + stream.preview()) == source[:count].rstrip()
    assert shown(f"{source}\n- **next**", width=60) == [*source.split("\n"), "• next"]


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("$5 and **more** $10", ["$5 and more $10"]),
        ("**$5**-**$10**, *US$* or **5$** *or* 6$", ["$5-$10, US$ or 5$ or 6$"]),
        ("从$5涨到**很贵**的$10", ["从$5涨到很贵的$10"]),
        ("$5 each *or* US$ 7", ["$5 each or US$ 7"]),
        ("$HOME/**bin**:$PATH `$a` *b* `c$`", ["$HOME/bin:$PATH $a b c$"]),
        ("Pay \\$5 *or* 6\\$ \\*", ["Pay $5 or 6$ *"]),
        ("- Cheap ($$), **good**\n- Dear", ["• Cheap ($$), good", "• Dear"]),
        ("`\\[` opens\n- it", ["\\[ opens", "• it"]),
        ("- $$: fair\n- $$$: **dear**", ["• $$: fair", "• $$$: dear"]),
        ("C:\\a\\[me]\\x\n- next", ["C:\\a\\[me]\\x", "• next"]),
        ("Price: $$\n\n- next", ["Price: $$", "", "• next"]),
        ("$$\nnever closed\n# Next", ["$$", "never closed", "Next"]),
        ("- **$x^*$** is\n  $$\n  - y\n  $$ *so*", ["• $x^*$ is", "  $$", "  - y", "  $$ so"]),
        ("> $$\n> - a\n> > b\n> $$", ["▌ $$", "▌ - a", "▌ > b", "▌ $$"]),
        ("|$|x|$|b|\n|-|-|\n|$\\|v\\|$|a\\|b|", ["$|x|$    b", "───────  ───", "$\\|v\\|$  a|b"]),
        ("|a|b|\n|-|-|\n|$5|6$|", ["a   b", "──  ──", "$5  6$"]),
    ],
)
def test_prices_stay_prose_and_maths_sits_within_other_markdown(source, rows):
    assert shown(source) == rows


@pytest.mark.parametrize("source", [r"so $a^* \_ b^*$ " * 150, "$" + r"a^* \_ b^* + " * 150 + "c$"])
def test_maths_survives_in_a_line_that_is_taken_in_pieces(source):
    assert " ".join(shown(source)) == source.strip()
