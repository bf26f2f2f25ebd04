import pytest

from selfcorrect.llm.reasoning import extract_answer
from tests.support.model_server import Scripted
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, WRONG

F = "```"
THOUGHT = f"A first try:\n{block(WRONG, 'calc.py')}{block('x = 1', 'junk.py')}That is wrong."
ANSWER = block(RIGHT)
HARMONY = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", "<|return|>")
# What opens the reasoning, what stands between it and the answer, and what follows the answer.
FORMATS = [
    *((f"<{tag}>", f"</{tag}>", "") for tag in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")),
    ("<ifm|think_fast>", "</ifm|think_fast>", ""),
    ("<think>\n", "\n</think>\n<answer>\n", "</answer>"),
    ("<think>\n", "\n</think>\n\n<response>\n", "</response>\n"),
    HARMONY,
    ("analysis", "assistantfinal", ""),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", "<|close|>response<|sep|>"),
    ("<|channel>thought\n", "<channel|>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>", "<|END_TEXT|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n<|begin_of_solution|>\n", "<|end_of_solution|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>", ""),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>", ""),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
    ("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n", "[END FINAL RESPONSE]<|end|>"),
    ("Here is my thought process:\n", "\nHere is my response:\n", ""),
]


@pytest.mark.parametrize(("opening", "closing", "ending"), FORMATS)
def test_only_the_answer_is_left_at_every_point_of_the_stream(opening, closing, ending):
    reply = f"{opening}{THOUGHT}{closing}{ANSWER}{ending}"
    assert extract_answer(reply, finished=True).text == ANSWER
    assert not any("a - b" in extract_answer(reply[:length]).text for length in range(len(reply)))


@pytest.mark.parametrize(("opening", "closing", "ending"), FORMATS[:-1])
def test_the_opening_marker_may_be_in_the_chat_template(opening, closing, ending):
    assert extract_answer(f"{THOUGHT}{closing}{ANSWER}{ending}", finished=True).text == ANSWER


@pytest.mark.parametrize(("opening", "closing", "ending"), FORMATS)
@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>"])
def test_markers_in_the_answers_code_are_data(opening, closing, ending, thought):
    sample = f"{opening}\nhm\n{closing}\nyes\n{ending}\n"
    for answer in (block(f'SAMPLE = """\n{sample}"""'), f"README.md\n{F}markdown\nSee:\n{F}\n{sample}{F}\n{F}\n"):
        assert extract_answer(thought + answer, finished=True).text == answer


@pytest.mark.parametrize(
    "answer",
    [
        "def clean(text):\n    return re.sub(r'<think>.*?</think>', '', text)\n",
        f"{ANSWER}It drops all up to `</think>`.",
        f"{ANSWER}It drops what is between <think> and </think> from the text.",
    ],
)
def test_a_marker_may_be_quoted_or_spoken_of(answer):
    assert extract_answer(answer, finished=True).text == answer


@pytest.mark.parametrize(
    "reasoning",
    [
        f"<think>{F}python\nx = 1\nno</think>\n",
        f"{F}python\nx = 1\nno</think>\n",
        f"<think>\n{F}python\nx = 1\n{F}</think>",
        f"<think>It ends at `</think>`.\n{THOUGHT}</think>",
        f"<think>One.</think>\n<think>{THOUGHT}</think>",
        f"<think><reasoning>One.</reasoning>{THOUGHT}</think>",
        "Let's use `add`</think>",
    ],
)
def test_untidy_reasoning_is_removed_too(reasoning):
    assert extract_answer(reasoning + ANSWER, finished=True).text == ANSWER


def test_reasoning_may_follow_the_answer_or_a_greeting():
    assert extract_answer(f"Sure!\n<thinking>{THOUGHT}</thinking>{ANSWER}").text == f"Sure!\n{ANSWER}"
    assert extract_answer(f"{ANSWER}<thinking>{THOUGHT}").text == ANSWER


def test_granites_words_from_another_model_hide_nothing():
    assert ANSWER in extract_answer(f"Here's my thought process: add them.\n{ANSWER}", finished=True).text


@pytest.mark.no_search
def test_reasoning_reaches_no_plan_test_analysis_or_file(project):
    def harmony(thought, answer):
        return f"{HARMONY[0]}{thought}{HARMONY[1]}{answer}{HARMONY[2]}"

    tests = "from calc import add\ndef test_add():\n    assert add(2, 3) == {}"
    script = Script(
        [harmony(THOUGHT, block(WRONG)), harmony(THOUGHT, ANSWER)],
        plan=harmony("- junk.py: no\n", "- calc.py: sums"),
        tests=harmony(f"\n{block(tests.format(6))}", block(tests.format(5))),
        analyze="Musing at length.\n" * 3
        + "More of it, in other words.\nAnd more.\n" * 9
        + "x" * 999
        + "\n[/THINK]Sign.",
    )
    result = project.develop("A function add(a, b) that sums.", script)
    assert (result.status, result.changed, project.read("calc.py")) == ("passed", ("calc.py", "test_calc.py"), RIGHT)
    assert "Sign." in project.prompts("repair")[0]
    assert "Musing" not in project.prompts("repair")[0]


@pytest.mark.no_search
@pytest.mark.parametrize("opening", ["[THINK]", "Okay, so:\n", "The sum is wanted. Here is a try.\n"])
def test_a_draft_in_reasoning_that_was_cut_off_is_not_written(project, opening):
    reply = Scripted(f"{opening}{ANSWER}Is that all? Let me check the", finish_reason="length")
    result = project.write(BROKEN).fix(Script(reply), max_attempts=1, analyze="never")
    assert (result.passed, project.read("calc.py")) == (False, WRONG)


@pytest.mark.no_search
def test_a_small_models_stream_is_not_stopped_at_a_draft(project):
    serving = {"kind": "llama.cpp", "models": {"scripted": {"meta": {"n_params": 10**9}}}}
    reply = f"Maybe:\n{block(WRONG)}This gives the difference, so no.</think>\n{ANSWER}"
    assert project.develop(PROMPT, Script(reply), max_attempts=1, serving=serving).passed
