import pytest

from selfcorrect.parsers.prompt import parse_examples
from selfcorrect.parsers.request import parse_request


@pytest.mark.parametrize(
    ("request_text", "files"),
    [
        ("Write slug.py and a README.", ["slug.py", "README"]),
        (
            "A Chrome extension with manifest.json, popup.html and popup.js.",
            ["manifest.json", "popup.html", "popup.js"],
        ),
        ("Build a tool.\n\n- `cli.py`: the commands\n- `defaults.toml`: the settings", ["cli.py", "defaults.toml"]),
        ("Write tally.py, which reads scores.txt, and a README.md.", ["tally.py", "README.md"]),
        ("Write app.py. Also include a Dockerfile and schema.sql.", ["app.py", "schema.sql", "Dockerfile"]),
        ("Put the defaults in config.json.", ["config.json"]),
        ("Write notes.py. It stores notes in notes.json.", ["notes.py"]),
        ("Write site.py, which generates index.html from README.md.", ["site.py"]),
        ("Write sum.py. It should write report.html.", ["sum.py"]),
        ("Sum the rows and write the result to `out.csv`.", []),
        ("Write app.js for Node.js with Chart.js. Do not write a README.", ["app.js"]),
        ("Use `http.server` and os.path, e.g. as in server.py. No requirements.txt.", []),
        ("Write tally.py.\n\n```console\n$ tally page.html\n```\n\n$ cat main.js\n", ["tally.py"]),
        ("It takes a path such as src/main.py.", []),
    ],
)
def test_files_to_deliver_are_told_from_input_and_output(request_text, files):
    assert list(parse_request(request_text).required_files) == files


def test_files_to_change_and_to_delete():
    request = parse_request("Add mul to calc.py and document it in README.md. Delete old.py. The bug is in util.py.")
    assert (request.edited_files, request.deleted_files) == (("calc.py", "README.md"), ("old.py",))


@pytest.mark.parametrize(
    ("request_text", "names"),
    [
        ("Write calc.py with add(a, b) and `sub(a, b)`.", ["add", "sub"]),
        ("Write the class `Cart`, with a `total` method.", ["Cart", "total"]),
        ("label(1) should say 'one(1)'", ["label"]),
        ("It asks with `input('Name? ')`, in O(n), for the item(s). Use json.loads() and helper().", []),
        ("It works like partition(x), without eval2().", []),
        (
            'Implement these.\n```python\ndef a1(x):\n    """Doc."""\n\ndef b1(x):\n    return x\n\ndef c1(): ...\n```',
            ["a1", "c1"],
        ),
    ],
)
def test_names_to_define(request_text, names):
    assert list(parse_request(request_text).required_names) == names


@pytest.mark.parametrize(
    "line",
    [
        "add(2, 3) -> 5",
        "- `add(2, 3)` → `5`",
        "assert add(2, 3) == 5",
        "add(2, 3); // => 5",
        "add(2, 3)  # 5",
        "add(2, 3) should return 5.",
        ">>> add(2, 3) -> 5",
        ">>> add(2, 3)  # 5",
    ],
)
def test_an_example_in_another_notation_is_an_example(line):
    assert [(each.source, each.want) for each in parse_examples(f"Write add.\n\n{line}\n")] == [("add(2, 3)", "5")]


@pytest.mark.parametrize(
    "text",
    [
        "add(a, b) -> int",
        "There is a bug:\n\nadd(2, 3) -> -1",
        "A class Stack.\n\npush(1) -> None",
        'def add(a, b):\n    """\n    add(2, 3) == 5\n    """',
        "round(2.5) -> 2",
    ],
)
def test_what_only_resembles_an_example_is_none(text):
    assert parse_examples(text) == ()
