import os
import re
import subprocess
import sys
from textwrap import dedent

from longtalk.app.cli.terminal.screen import Screen
from longtalk.util._base.logging import logger, report_progress
from tests.support.terminal import Terminal

PRELUDE = """
import sys, time
from longtalk.app.cli.terminal.screen import Screen
from longtalk.util._base.logging import logger, report_progress
screen = Screen()
def wait_for_key():
    sys.stdin.read(1)
if sys.stdin.isatty():
    import tty
    tty.setcbreak(0)
"""


def program(code):
    return [sys.executable, "-c", PRELUDE + dedent(code)]


def finished(code, **options):
    with Terminal(program(code), **options) as terminal:
        assert terminal.wait_for_exit() == 0, terminal.text()
    return terminal


def test_a_pipe_gets_the_answer_alone_and_exactly(capsys):
    screen = Screen()
    with screen.reply() as reply:
        reply.think("hmm")
        reply.write("# **a** \x1b[1m")
        screen.note("by the way")
        reply.write("b" * 200)
    assert capsys.readouterr() == ("# **a** \x1b[1m" + "b" * 200 + "\n", "hmm\nby the way\n")


def test_a_pipe_gets_utf8_in_any_locale_without_loading_rich():
    code = r"screen.markdown('\u4f60\u597d'); screen.note('x'); assert 'rich' not in sys.modules"
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    result = subprocess.run(program(code), env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert result.stdout.decode() == "你好\n"


def test_a_piped_table_has_one_tab_separated_line_a_row(capsys):
    Screen().table(["id", "title"], [("a", "two\nlines\there"), ("b", 7)])
    assert capsys.readouterr().out == "a\ttwo lines here\nb\t7\n"


def test_without_a_terminal_progress_is_a_few_lines_and_status_is_dropped(capsys):
    with Screen().showing_notices():
        logger.info("Loading")
        logger.warning("Careful \x1b")
        for done in range(1001):
            report_progress("Importing", done, 1000)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["Warning: Careful ␛", *(f"Importing: {n}%" for n in (25, 50, 75, 100))]


def test_a_tool_step_is_one_short_group(capsys):
    Screen().tool_step("read", {"path": "笔记.txt"}, "line\n" * 2000, failed=False)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ['• read(path="笔记.txt")', "  line", "  line", "  line", "  … 2,000 lines in all"]


def test_a_table_gives_up_width_in_its_widest_column():
    terminal = finished(
        "screen.table(['id', 'title', 'n'], [('a', '汉' * 30, 1), ('bb', 'x', 22)])", columns=20
    )
    assert terminal.text().splitlines() == [
        "id  title         n",
        "a   汉汉汉汉汉…   1",
        "bb  x             22",
    ]


def test_blocks_taller_than_the_screen_show_each_line_once():
    terminal = finished(
        r"""
        def lines(pattern, first):
            return "".join(pattern.format(n) for n in range(first, first + 40))
        text = lines("w{} and so on ", 0) + lines("w{} and so on ", 40) + "\n\n" + lines("- w{}\n", 80)
        text += "```python\n" + lines("w{} = 1\n", 120) + "```\n|a|b|\n|-|-|\n" + lines("|w{}|汉|\n", 160)
        with screen.reply() as reply:
            for start in range(0, len(text), 9):
                reply.write(text[start : start + 9])
                time.sleep(0.004)
        """,
        columns=30,
        rows=8,
    )
    assert re.findall(r"w(\d+)", terminal.text()) == [str(n) for n in range(200)]


def test_spinner_status_and_progress_show_only_while_they_last():
    code = """
        with screen.showing_notices(), screen.reply() as reply:
            wait_for_key()
            logger.info("Summarising")
            wait_for_key()
            report_progress("Downloading", 1, 2)
            wait_for_key()
            reply.write("Done")
        """
    with Terminal(program(code)) as terminal:
        for expected in ["Thinking…", "Summarising", "50%"]:
            terminal.wait_for(expected)
            terminal.type("k")
        terminal.wait_for_exit()
        assert terminal.text() == "Done"


def test_what_is_said_during_a_reply_comes_out_in_order():
    terminal = finished("""
        from threading import Thread
        with screen.reply() as reply:
            reply.think("Let me see")
            reply.write("One")
            thread = Thread(target=screen.warn, args=["two"])
            thread.start()
            thread.join()
            reply.write("Three")
            screen.tool_step("four", {}, "five", True)
            reply.write("Six")
        """)
    assert terminal.text() == "┆ Let me see\n\nOne\nWarning: two\nThree\n✗ four()\n  five\nSix"


def test_ctrl_c_in_a_flood_of_text_leaves_whole_lines_and_a_clean_terminal():
    code = r"""
        import itertools
        try:
            with screen.reply() as reply:
                for n in itertools.count():
                    reply.write(f"- **item** {n}\n")
        except KeyboardInterrupt:
            screen.note("Stopped")
        """
    with Terminal(["sh", "-c", 'stty noflsh; exec "$@"', "sh", *program(code)]) as terminal:
        terminal.wait_for("item 30")
        terminal.press("ctrl-c")
        assert terminal.wait_for_exit() == 0
        *items, last = terminal.text().splitlines()
        assert (items, last) == ([f"• item {n}" for n in range(len(items))], "Stopped")


SHOW_EVERYWHERE = r"""
    from rich.text import Text
    text = "[red]\x1b[2J"
    screen.line(text, "green"); screen.line(Text(text, "blue")); screen.error(text); screen.markdown(text)
    screen.table(["a"], [[text]]); screen.highlighted(text, [(1, 7)]); screen.tool_step("t", {}, text, False)
    """


def test_escape_codes_and_markup_are_shown_and_never_obeyed():
    terminal = finished(SHOW_EVERYWHERE)
    assert terminal.text().count("[red]␛[2J") == 7
    assert "\x1b[34m" in terminal.raw


def test_no_color_means_no_colour():
    terminal = finished(SHOW_EVERYWHERE, env={"NO_COLOR": "1"})
    assert set(re.findall(r"\x1b\[([\d;]*)m", terminal.raw)) == {"0", "1", "2"}


def test_a_dumb_terminal_gets_no_escape_codes():
    terminal = finished(SHOW_EVERYWHERE, env={"TERM": "dumb"})
    assert terminal.text().count("[red]␛[2J") == 7
    assert "\x1b" not in terminal.raw


def test_a_note_wraps_by_its_width_on_the_screen():
    terminal = finished("screen.note('From: 京都旅行计划，樱花和寺庙; ferry one; And it?')", columns=20)
    assert terminal.text().split("\n") == ["From: 京都旅行计划，", "樱花和寺庙; ferry", "one; And it?"]


def test_a_suggested_command_is_never_divided():
    command = "longtalk --session abc --model a-long-name"
    terminal = finished(f"screen.suggest('Go on:', 'it'); screen.suggest('Go on:', {command!r})", columns=30)
    assert terminal.text().startswith("Go on: it\nGo on:\nlongtalk")
    assert command in terminal.raw


def test_a_long_line_with_a_remark_keeps_its_indent():
    terminal = finished("screen.remark('1. 我住在上海，家里有两只猫', 'today')", columns=20)
    assert terminal.text().split("\n") == ["1. 我住在上海，家", "   里有两只猫", "   (today)"]
