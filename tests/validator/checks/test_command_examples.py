"""`$ command` transcripts in a prompt."""

from pathlib import Path

import pytest

from tests.support.project import Script, block

EXAMPLES = Path(__file__).parents[3] / "examples"
TALLY = """
    import sys

    def main():
        try:
            lines = open(sys.argv[1]) if sys.argv[1:] else sys.stdin
        except OSError:
            print("error: no such file", file=sys.stderr)
            sys.exit(2)
        print(sum(map(int, lines)))

    if __name__ == "__main__":
        main()
"""


def transcript(text):
    return f"Write `tally.py`.\n\n```console\n{text}\n```\n"


def check(project, text, files=None):
    return project.write({"prompt.md": transcript(text), **(files or {"tally.py": TALLY})}).validate()


@pytest.mark.no_search
def test_develop_repairs_a_tool_from_its_transcript(project):
    wrong, right = block(TALLY.replace("sum(", "max("), "tally.py"), block(TALLY, "tally.py")
    result = project.develop((EXAMPLES / "tally/prompt.md").read_text(), Script([wrong, right]))
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "prompt-examples", 2)
    assert "`tally scores.txt` must give `12`, but gave `5`" in project.prompts("repair")[0]
    assert set(project.files()) == {"prompt.md", "tally.py"}


def test_what_a_transcript_shows_as_typed_is_the_input(project):
    script = Script(block("print(f\"Hello, {input('Name? ')}!\")", "greet.py"))
    result = project.develop((EXAMPLES / "greeter/prompt.md").read_text(), script)
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "prompt-examples", 2)


def test_a_label_without_its_value_is_no_question(project):
    result = check(project, "$ tally\nSum: 5\nDone", {"tally.py": 'print("Sum: Done")'})
    assert (result.failure, result.findings[0].actual) == ("assertion", "Sum: Done")


@pytest.mark.parametrize(
    "text",
    [
        "$ printf '1\\n2\\n' | tally\n3",
        '$ echo -e "1\\n2" | python tally.py\n3',
        "$ ./tally.py <<< 3\n3",
        "$ tally <<'EOF'\n1\n2\nEOF\n3",
        "$ tally <<EOF\n> 1\n> 2\n> EOF\n3",
        "$ mkdir d && cd d\n$ export N=3\n$ echo $N > a\n$ tally \\\n    a\n3",
        "$ tally nope\nerror: no such file\n$ echo $?\n2",
        "$ tally nope\nerror: ...\n(exit code 2)",
        "$ tally nope  # exits with 2",
        "$ tally nope\nerror: no such file",
        "$ pip install tally\nSuccessfully installed\n$ pytest\n9 passed\n$ echo 3 | tally > out\n$ cat out\n3",
    ],
)
def test_ways_that_people_write_an_example(project, text):
    result = check(project, text)
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "prompt-examples", 1)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"src/counting/cli.py": TALLY, "pyproject.toml": '[project.scripts]\nadd-up = "counting.cli:main"'}, "add-up"),
        ({"add_up/__main__.py": TALLY, "other.py": ""}, "add-up"),
        ({"main.py": TALLY}, "total"),
        ({"bin/total": "#!/bin/sh\ncat\n"}, "total"),
    ],
)
def test_a_bare_name_finds_the_program(project, files, name):
    result = project.write({"prompt.md": f"Adds up.\n    $ echo 3 | {name}\n    3\nThanks.", **files}).validate()
    assert (result.status, result.evidence) == ("passed", "prompt-examples")


@pytest.mark.parametrize(
    "text",
    [
        "$ pip install tally\n$ pytest\n3 passed",
        "$ tally FILE",
        "$ echo hello\nhello",
        '$ tally\nTraceback (most recent call last):\n  File "tally.py", line 1\nValueError',
    ],
)
def test_instructions_are_no_evidence(project, text):
    assert check(project, text).evidence == "ran-only"


def test_an_input_that_the_prompt_shows_cannot_be_swapped(project):
    result = check(project, "$ cat a.txt\n1\n$ tally a.txt\n2", {"tally.py": TALLY, "a.txt": "2\n"})
    assert result.findings[0].actual == "1"


def test_a_wrong_exit_code_fails(project):
    (finding,) = check(project, "$ tally nope\nerror: no such file\n$ echo $?\n1").findings
    assert (finding.call, finding.expected, finding.actual) == ("tally nope", "exit code 1", "exit code 2")


def test_the_right_output_does_not_excuse_a_failing_exit(project):
    assert check(project, "$ tally\n3", {"tally.py": "print(3)\nraise SystemExit(1)"}).failure == "assertion"


def test_a_crash_is_located_and_is_not_the_exit_code_asked_for(project):
    (finding,) = check(project, "$ echo x | tally\n[exit 1]").findings
    assert (finding.kind, finding.location, finding.call) == ("runtime", "tally.py:9", "echo x | tally")


def test_a_hang_is_located_and_leaves_later_examples_unreached(project):
    files = {"prompt.md": transcript("$ tally\n1\n$ tally\n2"), "tally.py": "import time\ntime.sleep(60)"}
    result = project.write(files).validate(timeout=2)
    assert (result.failure, result.findings[0].location, result.tests.failed) == ("timeout", "tally.py:2", 1)


def test_a_tool_that_the_example_needs_is_a_dependency(project):
    result = check(project, "$ echo 3 | tally | prettify-it\n3\n$ echo 3 | tally\n3")
    assert (result.failure, result.findings[0].message) == (
        "dependency",
        "`prettify-it` is not installed in the sandbox",
    )


def test_a_program_that_only_defines_things_is_told_so_without_a_name_to_call(project):
    prompt = "Write `tally.py`.\n\n```\n$ python tally.py\n7\n```\n"
    result = project.write({"prompt.md": prompt, "tally.py": "def total():\n    print(7)\n"}).validate()
    assert "only defines things" in result.findings[0].hint
    assert "main" not in result.findings[0].hint
