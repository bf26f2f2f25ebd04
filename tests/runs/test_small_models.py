import pytest

from selfcorrect.core.events import Notice, Step
from selfcorrect.llm.endpoint import ModelEndpoint
from tests.support.model_server import Scripted
from tests.support.project import Script, block, prompt_of
from tests.support.samples import BROKEN, RIGHT, WRONG, returning

PROMPT = "Write `calc.py` with `add(a, b)`.\n\n>>> add(2, 3)\n5\n"
LONG_CRASH = "".join(f"LIMIT{n} = {n}\n" for n in range(50)) + "\n\ndef add(a, b):\n    return a + c\n"


def on_llama_cpp(parameters):
    return {"serving": {"kind": "llama.cpp", "models": {"scripted": {"meta": {"n_params": parameters}}}}}


SMALL, LARGE = on_llama_cpp(1_700_000_000), on_llama_cpp(32_000_000_000)


@pytest.mark.parametrize(
    ("name", "parameters", "is_small"),
    [
        ("qwen2.5-coder:1.5b", None, True),
        ("Qwen3-30B-A3B", None, False),
        ("mixtral-8x7b", None, False),
        ("llama-3.1-70b", None, False),
        ("gpt-4o", None, False),
        ("mine", 10**9, True),
        ("mine-1b", 10**10, False),
    ],
)
def test_size_is_known_from_the_server_or_the_name(name, parameters, is_small):
    assert ModelEndpoint(name, f"openai/{name}", parameter_count=parameters).is_small == is_small


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("model", "first"), [(SMALL, block(LONG_CRASH)), (LARGE, block(WRONG))], ids=["small", "large"]
)
def test_a_crash_in_a_long_file_is_repaired_and_so_is_a_large_models_wrong_answer(project, model, first):
    assert project.develop(PROMPT, Script([first, block(RIGHT)]), **model).passed
    assert project.purposes == ["draft", "analyze", "repair"]


@pytest.mark.no_search
def test_the_users_code_is_repaired_before_it_is_replaced(project):
    assert project.write(BROKEN).fix(Script([block(WRONG), block(RIGHT)]), **SMALL).passed
    assert project.purposes == ["analyze", "repair", "redraft"]


@pytest.mark.no_search
def test_the_same_code_again_and_again_is_stuck(project):
    result = project.develop(PROMPT, Script(block(WRONG)), max_attempts=20, **SMALL)
    assert (result.status, result.attempts) == ("stuck", 4)


@pytest.mark.no_search
def test_a_resumed_run_takes_the_small_models_course_again(project):
    wrong = [returning(f"a + b + {number}") for number in (1, 2)]
    assert not project.develop(PROMPT, Script(wrong), max_attempts=2, **SMALL).passed
    assert project.resume(Script(block(RIGHT)), max_attempts=3, **SMALL).passed
    assert project.purposes == ["draft"]


@pytest.mark.parametrize(
    ("model", "prompt", "is_held"),
    [(SMALL, PROMPT, True), (LARGE, PROMPT, False), (SMALL, f"Add docstrings. {PROMPT}", False)],
)
def test_only_a_small_model_is_kept_from_docstrings_and_only_unasked_ones(project, model, prompt, is_held):
    assert project.develop(prompt, Script(block(RIGHT)), **model).passed
    assert ("grammar" in project.requests[0]) == is_held


COMMENTED = """\
def add(a, b):
    # Either may be missing.
    if a is None or b is None:
        # Callers expect a number.
        return 0
    # The sum.
    return a - b
"""
UNCOMMENTED = "def add(a, b):\n    if a is None or b is None:\n        return 0\n    return a + b\n"


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("model", "reply", "written"),
    [
        (SMALL, UNCOMMENTED, COMMENTED.replace("a - b", "a + b")),
        (SMALL, RIGHT, None),
        (LARGE, UNCOMMENTED, UNCOMMENTED),
    ],
    ids=["small", "with their code gone", "large"],
)
def test_the_comments_that_a_small_model_leaves_out_are_kept(project, model, reply, written):
    assert project.write({**BROKEN, "calc.py": COMMENTED}).fix(Script(block(reply)), **model).passed
    assert project.read("calc.py") == (written or RIGHT)


@pytest.mark.no_search
def test_a_file_that_is_drafted_again_may_have_docstrings(project):
    assert project.develop(PROMPT, Script([block(WRONG), block(RIGHT)]), max_attempts=2, **SMALL).passed
    assert ["grammar" in request for request in project.requests] == [True, False]


@pytest.mark.no_search
@pytest.mark.parametrize(("model", "is_shown"), [(SMALL, False), (LARGE, True)])
def test_a_small_model_reads_only_the_tests_that_fail(project, model, is_shown):
    other = "def test_other():\n    assert calc\n"
    tests = f"import calc\n\n\n{other}\n\ndef test_add():\n    total = calc.add(2, 3)\n    assert total == 5\n"
    assert project.write({"calc.py": WRONG, "test_calc.py": tests}).fix(Script(block(RIGHT)), **model).passed
    assert "def test_add" in project.prompts()[0]
    assert ("def test_other" in project.prompts()[0]) == is_shown


@pytest.mark.no_search
def test_a_function_that_only_a_docstring_names_is_not_shown(project):
    others = "".join(f"def other{n}():\n    return {n}\n\n\n" for n in range(20))
    code = f'{others}def add(a, b):\n    """See also other1."""\n    return a - b + other0()\n'
    assert project.write({**BROKEN, "calc.py": code}).fix(Script(block(RIGHT)), **SMALL).passed
    assert "def other0" in project.prompts()[0]
    assert "def other1" not in project.prompts()[0]


def test_talk_after_the_code_is_not_waited_for(project):
    endless = Scripted(f"{block(RIGHT)}\nThis function adds", hold=True)
    assert project.develop(PROMPT, Script(endless), model_timeout=30).passed


@pytest.mark.no_search
def test_a_try_within_reasoning_does_not_end_the_reply(project):
    reply = f"Let me see. Maybe this:\n{block(WRONG)}\nNo, that is wrong.</think>\n{block(RIGHT)}"
    assert project.develop(PROMPT, Script(reply), max_attempts=1).passed


@pytest.mark.no_search
@pytest.mark.parametrize(("max_attempts", "attempts"), [(9, 3), (2, 2)])
def test_a_stronger_model_takes_over_after_two_misses_or_for_the_last_attempt(project, max_attempts, attempts):
    def answer(request):
        if "root cause" in prompt_of(request):
            return f"So says {request['model']}."
        return block(RIGHT if request["model"] == "strong" else WRONG)

    result = project.write(BROKEN).fix(answer, escalate_model="openai/strong", max_attempts=max_attempts)
    assert (result.status, result.attempts, result.model) == ("passed", attempts, "openai/strong")
    assert "So says strong." in project.prompts()[-1]
    assert any(isinstance(event, Notice) and "Handing over" in event.text for event in project.events)


@pytest.mark.no_search
def test_a_stronger_model_that_is_not_needed_is_not_reached(project):
    assert project.write(BROKEN).fix(Script(block(RIGHT)), escalate_model="hf:nobody/nothing", offline=True).passed


@pytest.mark.no_search
def test_a_program_that_never_calls_itself_is_told_so(project):
    silent = "def main():\n    print('hi')\n"
    prompt = "Write `hello.py`.\n\n```\n$ python hello.py\nhi\n```\n"
    assert project.develop(prompt, Script([block(silent), block(f"{silent}main()\n")]), **SMALL).passed
    assert "It is run as a program" in project.prompts()[0]
    assert "arguments" not in project.prompts()[0]
    assert "only defines things" in project.prompts("redraft")[0]


@pytest.mark.no_search
def test_a_program_that_asks_for_what_its_arguments_give_is_told_to_read_them(project):
    prompt = "Write `twice.py`.\n\n```\n$ python twice.py 4\n8\n```\n"
    asks, reads = "print(2 * int(input('Number? ')))\n", "import sys\n\nprint(2 * int(sys.argv[1]))\n"
    assert project.develop(prompt, Script([block(asks), block(reads)]), max_attempts=2, **SMALL).passed
    assert "reads its arguments from sys.argv" in project.prompts()[0]
    assert "Read the values from sys.argv" in project.prompts("redraft")[0]


@pytest.mark.no_search
def test_code_that_was_judged_before_is_not_run_again(project):
    worse = returning("a + c")
    assert project.write(BROKEN).fix(Script([worse, worse, block(RIGHT)])).attempts == 3
    assert project.events.count(Step("Running the checks")) == 2


@pytest.mark.no_search
def test_a_redraft_that_has_failed_before_is_asked_for_again_at_no_attempt(project):
    result = project.develop(PROMPT, Script([block(WRONG), block(WRONG), block(RIGHT)]), max_attempts=2, **SMALL)
    assert (result.status, result.attempts) == ("passed", 2)
    assert project.requests[-1]["temperature"] > project.requests[-2]["temperature"]


@pytest.mark.no_search
def test_when_the_likeliest_suspects_lead_nowhere_the_next_have_their_turn(project):
    steps = "".join(f"def step{n}(x):\n    return step{n + 1}(x)\n\n\n" for n in range(5))
    project.write({"calc.py": f"{steps}def step5(x):\n    return x\n"})
    project.write({"test_calc.py": "from calc import step0\n\n\ndef test_it():\n    assert step0(1) == 2\n"})
    result = project.fix(Script(block("def step5(x):\n    return x")), max_attempts=20)
    repairs = [event.text for event in project.events if isinstance(event, Step) and "Repairing" in event.text]
    assert result.status == "stuck"
    assert all(f"step{n}" in "".join(repairs) for n in range(6))


@pytest.mark.no_search
def test_a_repair_that_copies_the_test_is_asked_for_again_without_it(project):
    tests = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) > 4\n"
    result = project.write({**BROKEN, "test_calc.py": tests}).fix(Script([block(tests), block(RIGHT)]), **SMALL)
    assert (result.status, result.attempts) == ("passed", 1)
    assert ["def test_add" in prompt for prompt in project.prompts("repair")] == [True, False]
