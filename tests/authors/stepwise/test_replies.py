import pytest

from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect_prompts import render
from tests.support.project import block

F = "```"
TWO = "def a():\n    return 1\n\n\ndef b():\n    return 2\n"


@pytest.mark.parametrize("inner", ["sh", ""])
def test_a_fence_inside_a_file_stays_in_it(edit, inner):
    readme = f"# Tally\n{F}{inner}\ntally a.csv\n{F}\nDone.\n"
    reply = f"README.md\n{F}markdown\n{readme}{F}\n\n{block('x = 1', 'tally.py')}"
    assert edit({}, reply) == {"README.md": readme, "tally.py": "x = 1\n"}


def test_a_fence_in_a_string_stays_in_it(edit):
    code = f'HELP = """\n{F}\nuse\n{F}\n"""\n'
    assert edit({}, f"{F}python\n{code}{F}\nBye") == {"tally.py": code}


def test_a_file_is_shown_in_a_longer_fence_than_it_holds():
    assert f"````\na\n{F}\n````" in render("refusals", reason="unknown", target="x", current=f"a\n{F}")


@pytest.mark.parametrize("path", ["src/tally.py", "pkg/__init__.py", "pages/[id].tsx"])
@pytest.mark.parametrize(
    "form",
    ["### {}\n```\n", "**{}**\n```\n", "`{}`:\n\n```\n", "1. **File:** `{}`\n```\n", "```\n# {}\n", "```python:{}\n"],
)
def test_decorated_names(edit, form, path):
    assert edit({}, f"{form.format(path)}x = 1\n{F}", "other.py") == {path: "x = 1\n"}


@pytest.mark.parametrize(
    "path", ["path/to/tally.py", "/path/to/tally.py", "project/tally.py", "./tally.py", "Tally.py"]
)
def test_a_made_up_folder_means_the_known_file(edit, path):
    assert edit({"tally.py": "x = 1\n"}, block("x = 2", path)) == {"tally.py": "x = 2\n"}


def test_a_placeholder_for_no_known_file_is_refused(edit):
    with pytest.raises(InvalidReply, match="placeholder"):
        edit({}, block("x = 2", "path/to/file.py"))


@pytest.mark.parametrize(
    "path",
    [
        "../out.py",
        "/etc/out.py",
        "a/../../out.py",
        "C:\\out.py",
        "~/out.py",
        ".git/hooks/a.sh",
        ".selfcorrect/a.py",
        ".env",
        "ignored/a.txt",
        "link/a.py",
        "logo.png",
    ],
)
def test_paths_stay_inside_the_project_and_off_what_was_not_read(edit, workdir, tmp_path, path):
    (workdir.root / "link").symlink_to(tmp_path)
    files = {".env": "KEY=1", ".gitignore": "ignored/", "ignored/a.txt": "mine", "logo.png": b"\0"}
    with pytest.raises(InvalidReply, match=r"not a path inside|may not be written"):
        edit(files, block("x = 2", path))


def test_chat_stays_out_of_the_file(edit):
    assert edit({}, f"Sure!\n{block('print(1)')}Enjoy. Run it so:\n{block('python tally.py', language='sh')}") == {
        "tally.py": "print(1)\n"
    }


def test_a_block_that_shows_how_to_call_it_is_no_file(edit):
    assert edit({}, f"{block(TWO)}Use `tally.py` like this:\n{block('print(a())')}") == {"tally.py": TWO}


@pytest.mark.parametrize(
    "reply", ["I cannot help with that.", "Sure", "", f"{F}python\n{F}", block("ls", language="bash")]
)
def test_a_reply_without_code_is_refused(edit, reply):
    with pytest.raises(InvalidReply, match="no code"):
        edit({}, reply)


def test_code_without_a_fence_is_taken_if_it_is_nothing_else(edit):
    assert edit({}, TWO) == {"tally.py": TWO}


@pytest.mark.parametrize(
    "rest",
    [
        "# ... other functions stay as they are",
        "# rest of the code",
        "# (existing code unchanged)",
        "...",
        "def b():\n    ...",
        "def b():\n    pass",
    ],
)
def test_elision_is_refused(edit, rest):
    with pytest.raises(InvalidReply, match="stood in for code"):
        edit({"tally.py": TWO}, block(f"def a():\n    return 3\n\n{rest}"))


def test_dots_in_a_protocol_and_ordinary_comments_are_code(edit):
    code = "from typing import Protocol\n"
    code += (
        "class Sized(Protocol):\n    def size(self):\n        ...\n\n\n# The rest of the row is padding\nWIDTH = 3\n"
    )
    assert edit({}, block(code)) == {"tally.py": code}


def test_another_kind_of_file_may_not_shrink_to_a_stump(edit):
    with pytest.raises(InvalidReply, match="from 40 lines to 1"):
        edit({"data.txt": "row\n" * 40}, block("row", "data.txt", ""))


@pytest.mark.parametrize("cut_off", [True, False])
@pytest.mark.parametrize("before", ["", block("x = 1", "other.py") + "tally.py\n"])
def test_nothing_is_written_from_a_reply_that_was_cut_off(edit, cut_off, before):
    with pytest.raises(InvalidReply, match="output limit"):
        edit({}, f"{before}{F}python\ndef total(xs):\n    return sum(", cut_off=cut_off)


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_reasoning_is_not_code(edit, opening):
    thought = f"{opening}Maybe:\n{block('x = 1', 'tally.py')}{block('y = 1', 'b.py')}No.</think>\n"
    reply = thought + block("x = 2", "tally.py")
    assert edit({}, reply) == {"tally.py": "x = 2\n"}


def test_code_may_speak_of_the_tag(edit):
    assert edit({}, block('END = "</think>"')) == {"tally.py": 'END = "</think>"\n'}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a = 1\r\nb = 2\r\n", b"a = 1\r\nb = 3\r\n"),
        (b"a = 1\nc = 0\r\nb = 2\r\n", b"a = 1\nc = 0\r\nb = 3\r\n"),
        (b"\xef\xbb\xbfa = 1\nb = 2\n", b"\xef\xbb\xbfa = 1\nb = 3\n"),
        (b"# coding: latin-1\n# caf\xe9\na = 1\nb = 2\n", b"# coding: latin-1\n# caf\xe9\na = 1\nb = 3\n"),
    ],
)
def test_line_ends_and_encodings_survive(edit, before, after):
    assert edit({"tally.py": before}, block("a = 1\nb = 3")) == {"tally.py": after.decode("latin-1")}


def change(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def test_search_and_replace_edits_apply_together(edit):
    reply = block(change("    return 1", "    return 3") + change("    return 2", "    return 4"), "tally.py")
    assert edit({"tally.py": TWO}, reply) == {"tally.py": TWO.replace("1", "3").replace("2", "4")}


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (block(change("    return 9", "    return 4"), "tally.py"), "return 9"),
        (block("x = 1", "tally.py::c"), "tally.py::c"),
    ],
)
def test_one_edit_that_does_not_match_refuses_all(edit, bad, named):
    with pytest.raises(InvalidReply) as refusal:
        edit({"tally.py": TWO}, block("def a():\n    return 3", "tally.py") + bad + block("y = 1", "other.py"))
    assert named in str(refusal.value)
    assert TWO in str(refusal.value)


def test_one_block_may_hold_several_known_files(edit):
    reply = block("# tally.py\nx = 2\n\n# other.py\ny = 2")
    assert edit({"tally.py": "x = 1\n", "other.py": "y = 1\n"}, reply) == {"tally.py": "x = 2\n", "other.py": "y = 2\n"}


def test_tests_that_nobody_asked_for_are_left_out_and_that_is_said(edit):
    assert edit({}, block(TWO, "tally.py") + block("def test_a():\n    assert True", "test_tally.py")) == {
        "tally.py": TWO
    }
    assert "test_tally.py" in edit.notes[0]
