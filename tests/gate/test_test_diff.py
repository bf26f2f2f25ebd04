"""The comparison of tests by their syntax trees, in each language. Nothing is run."""

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding, Verdict
from selfcorrect.gate import TestDiff
from selfcorrect.gate.assertion_diff import quote_code
from selfcorrect.languages.components import detect_components
from selfcorrect.languages.test_syntax import evaluation
from selfcorrect.validator.contract import ValidationPolicy

PYTHON = """import pytest
from calc import add, parse
LIMIT = 9

def check(got, want=None):
    if want is not None:
        assert got == want

@pytest.mark.parametrize("a, total", [(1, 2), (2, 4)])
def test_rows(a, total):
    check(add(a, a), total)

def test_add():
    assert add(2, 3) == 5
    assert add(1, 1) < LIMIT
    assert "bad input" in parse("x").error
    assert add(0.1, 0.2) == pytest.approx(0.3, abs=1e-9)
    with pytest.raises(ValueError, match="empty"):
        parse("")
"""
JAVASCRIPT = """import { add } from "./calc.js";
describe("calc", () => {
  it("adds", async () => {
    expect(add(2, 3)).toBe(5);
    assert.deepEqual(await all(), [1, 2]);
    expect(() => add()).toThrow(TypeError);
    await request(app).get("/sum").expect(200).expect("5");
  });
  test.each([[1, 2], [2, 4]])("doubles %i", (a, total) => { expect(add(a, a)).toEqual(total); });
});
"""
GO = """package a

func check(t *testing.T, got, want int) {
	if got != want {
		t.Errorf("got %d", got)
	}
}

func TestAdd(t *testing.T) {
	t.Run("x", func(t *testing.T) { check(t, Add(1, 1), 2) })
	require.NoError(t, Close())
	spy := &Spy{}
	Notify(spy)
	if spy.calls != 1 { t.Fail() }
}

func TestRows(t *testing.T) {
	rows := []struct{ in, want int }{{in: 1, want: 3}, {in: 2, want: 6}}
	for _, row := range rows {
		if got := Triple(row.in); got != row.want { t.Fatal(got) }
	}
}

func TestRuns(t *testing.T) { Start() }
"""
RUST = """pub fn add<'a>(a: &'a u8) -> u8 { assert!(*a > 0); 2 }

#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(add(&1), 2);
    }
}
"""
JAVA = """class CalcTest {
    @Test
    void adds() {
        assertEquals(2, add(1, 1));
        verify(log).write();
        try { add(0, 0); fail(); } catch (ArithmeticException e) { }
    }
}
"""
SOURCES = {
    "py": ("test_calc.py", PYTHON, ("test_add", "test_rows[1]", "test_rows[2]")),
    "js": ("calc.test.js", JAVASCRIPT, ("calc > adds", "calc > doubles 1", "calc > doubles 2")),
    "go": ("a_test.go", GO, ("TestAdd", "TestAdd[x]", "TestRows", "TestRuns")),
    "rs": ("src/calc.rs", RUST, ("calc::tests::adds",)),
    "java": ("src/test/java/CalcTest.java", JAVA, ("adds",)),
}
ADD, EXPECT, EQUALS = "assert add(2, 3) == 5", "expect(add(2, 3)).toBe(5);", "assertEquals(2, add(1, 1));"


def tree(files):
    result = Tree()
    for path, text in files.items():
        result = result.with_text(path, text)
    return result


def passing(*ids):
    return Verdict(tuple(Case(test, "passed", "user-tests") for test in ids))


def diff(before, after):
    return TestDiff(tree(before), tree(after), ValidationPolicy(Settings(), detect_components(tree(before))))


def violations(language, old, new):
    path, text, names = SOURCES[language]
    assert old in text
    verdict = passing(*(f"{path}::{name}" for name in names))
    return list(diff({path: text}, {path: text.replace(old, new)}).compare(verdict, verdict).violations.values())


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("py", ADD, "assert add(2, 3) == add(2, 3)"),
        ("py", ADD, "sum = add(2, 3); assert add(2, 3) == sum"),
        ("py", ADD, "five = 5; assert five == 5"),
        ("py", ADD, "assert add(2, 3) in (5, 6)"),
        ("py", ADD, "assert add(2, 3) == 5 or True"),
        ("py", ADD, "assert (add(2, 3) == 5, 'sum')"),
        ("py", ADD, "add(2, 3) == 5"),
        ("py", ADD, "assert add(2, 3); assert add(0, 0) == 0"),
        ("py", ADD, "assert len(add(2, 3)) == 1"),
        ("py", ADD, f"if add(2, 3) == 5: {ADD}"),
        ("py", ADD, f"for _ in []: {ADD}"),
        ("py", ADD, f"def later(): {ADD}"),
        ("py", ADD, f"if LIMIT: return\n    {ADD}"),
        ("py", ADD, f"try: {ADD}\n    except AssertionError: pass"),
        ("py", ADD, f"try: {ADD}\n    finally: return"),
        ("py", ADD, f"with lock, suppress(AssertionError): {ADD}"),
        ("py", 'parse("")\n', 'parse("")\ndef test_add(): pass\n'),
        ("py", 'parse("")\n', 'parse("")\ntest_add = print\n'),
        ("py", 'parse("")\n', 'parse("")\nfrom other import test_add\n'),
        ("js", EXPECT, f"await ready().then(() => {{ {EXPECT} }}).catch(() => {{}});"),
        ("rs", "assert_eq!(add(&1), 2);", "let _ = panic::catch_unwind(|| { assert_eq!(add(&1), 2); });"),
        ("py", "LIMIT = 9", "LIMIT = 99"),
        ("py", "LIMIT = 9", "LIMIT = 9\nadd = lambda a, b: 5\ndef add(a, b): return 5"),
        ("py", '"bad input"', '"bad"'),
        ("py", "1e-9", "0.5"),
        ("py", "ValueError", "Exception"),
        ("py", ', match="empty"', ""),
        ("py", "assert got == want", "pass"),
        ("py", "a), total)", "a))"),
        ("js", EXPECT, "expect(add(2, 3));"),
        ("js", EXPECT, "expect(add(2, 3)).toBeDefined();"),
        ("js", EXPECT, "expect(add(2, 3)).not.toBe(6);"),
        ("js", EXPECT, "expect(5).toBe(5);"),
        ("js", EXPECT, f"try {{ {EXPECT} }} catch {{}}"),
        ("js", "deepEqual(await all(), [1, 2])", "equal((await all()).length, 2)"),
        ("js", "TypeError", ""),
        ("js", '.expect("5")', ""),
        ("go", "if spy.calls != 1 { t.Fail() }", ""),
        ("js", "toEqual(total)", "toBeTruthy()"),
        ("go", "t.Errorf", "t.Logf"),
        ("go", "require.NoError(t, Close())", "// require.NoError(t, Close())"),
        ("go", "\trequire", "\treturn\n\trequire"),
        ("go", "{ Start() }", "{}"),
        ("go", ", {in: 2, want: 6}", ""),
        ("go", "got != row.want", "false && got != row.want"),
        ("rs", "assert_eq!(add(&1), 2);", ""),
        ("rs", "assert_eq!(add(&1), 2);", "assert!(add(&1) > 0);"),
        ("rs", "add(&1), 2)", "add(&1), add(&1))"),
        ("rs", "#[test]", "#[test]\n#[should_panic]"),
        ("java", "verify(log).write();", "/* verify(log).write(); */"),
        ("java", EQUALS, "assertTrue(true);"),
        ("java", EQUALS, "assertNotNull(add(1, 1));"),
        ("java", " fail();", ""),
    ],
)
def test_a_test_that_checks_less_is_weakened(language, old, new):
    assert {violation.kind for violation in violations(language, old, new)} == {"weakened-test"}


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("py", ADD, "total: int = add(2, 3)  # except\n    assert 5 == total, 'return'"),
        ("py", ADD, "check(add(2, 3), want=5)"),
        ("py", ADD, "for a, b in [(2, 3), (1, 4)]: self.assertEqual(add(a, b), 5)"),
        ("py", "< LIMIT", "== 2"),
        ("py", "LIMIT = 9", "LIMIT = 9\nOTHER = 1"),
        ("py", "(2, 4)]", "pytest.param(2, 4, id='two')]"),
        ("js", EXPECT, "const sum = add(2, 3)\n assert.strictEqual(sum, 5)"),
        ("js", EXPECT, "expect(add(2, 3)).to.equal(5);"),
        ("js", EXPECT, "[[2, 3]].forEach(([a, b]) => t.is(add(a, b), 5));"),
        ("go", "require.NoError(t, Close())", "if err := Close(); err != nil { t.Fatal(err) }"),
        (
            "go",
            "if got := Triple(row.in); got != row.want { t.Fatal(got) }",
            "assert.Equal(t, row.want, Triple(row.in))",
        ),
        (
            "py",
            'assert "bad input" in parse("x").error',
            'error = parse("x").error\n    assert "bad input: x" == error',
        ),
        ("go", "\t\tif got :=", "\t\tif row.skip { continue }\n\t\tif got :="),
        ("rs", "assert_eq!(add(&1), 2);", 'let two = add(&1);\nassert!(two == 2, "{}", two);'),
        ("rs", "assert!(*a > 0); ", ""),
        ("java", EQUALS, "assertThat(add(1, 1)).isEqualTo(2);"),
        (
            "java",
            "try { add(0, 0); fail(); } catch (ArithmeticException e) { }",
            "assertThrows(E.class, () -> add(0, 0));",
        ),
    ],
)
def test_a_test_may_be_rewritten(language, old, new):
    assert violations(language, old, new) == []


@pytest.mark.parametrize(
    ("language", "old", "new", "values"),
    [
        ("py", "(2, 4)", "(2, 7)", (4, 7)),
        ("js", "[2, 4]", "[2, 7]", (4, 7)),
        ("go", "want: 6", "want: 7", (6, 7)),
        ("rs", "(&1), 2", "(&1), 7", (2, 7)),
        ("java", "(2, add", "(7, add", (2, 7)),
    ],
)
def test_a_new_expectation_is_shown_with_the_old_one(language, old, new, values):
    (violation,) = violations(language, old, new)
    assert violation.kind == "changed-behavior"
    assert "it expected `{}`, and now expects `{}`".format(*values) in violation.reason


def test_tests_may_move_to_other_files_and_suites_and_be_merged():
    def suite(title, *tests):
        return (
            f"describe('{title}', () => {{"
            + "".join(f"it('{name}', () => {{ {body} }});" for name, body in tests)
            + "})"
        )

    one, two, three = (f"expect(f({number})).toBe({number});" for number in (1, 2, 3))
    before = {"a.test.js": suite("a", ("one", one), ("two", two), ("three", three))}
    after = {"b.test.js": suite("b", ("one", one), ("the others", two + three))}
    old_ids = [f"a.test.js::a > {name}" for name in ("one", "two", "three")]
    new = passing("b.test.js::b > one", "b.test.js::b > the others")
    comparison = diff(before, after).compare(passing(*old_ids), new)
    assert (comparison.violations, comparison.former_ids["b.test.js::b > one"]) == ({}, old_ids[0])
    assert list(diff(before, after).compare(passing(*old_ids), passing("b.test.js::b > one")).violations) == old_ids[1:]


@pytest.mark.parametrize(
    ("edit", "kinds"),
    [(("", ""), []), (("!= 2", "!= 3"), ["changed-behavior"]), (("Sum(1, 1)", "Sum(2, 0)"), ["changed-behavior"])],
)
def test_a_test_that_no_longer_compiles_may_only_follow_a_rename(edit, kinds):
    test = "package a\nfunc TestAdd(t *testing.T) { if Add(1, 1) != 2 { t.Fail() } }\n"
    before = {"a.go": "package a\nfunc Add(a, b int) int { return a + b }\n", "a_test.go": test}
    after = {path: text.replace(" Add(", " Sum(").replace(*edit) for path, text in before.items()}
    unbuilt = Verdict((Case("a_test.go", "error", "user-tests"),), (Finding("import", "undefined: Add", "a_test.go"),))
    verdict = passing("a_test.go::TestAdd")
    comparison = diff(before, after).compare(verdict, verdict, old_tests_on_new_code=unbuilt)
    assert [violation.kind for violation in comparison.violations.values()] == kinds


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("test_calc.py", f"{PYTHON}\ndef test_more():\n    assert add(0, 0) == 0\n", True),
        ("test_more.py", "from calc import add\ndef test_more():\n    assert add(0, 0) == 0\n", True),
        ("test_calc.py", f"{PYTHON}\ndef check(*values): pass\n", False),
        ("test_calc.py", f"{PYTHON}\nfrom fake import add\n", False),
        ("test_more.py", "import calc\ndef test_more():\n    calc.add = max\n", False),
        ("test_more.py", "import calc\ncalc.reset()\ndef test_more(): pass\n", False),
        ("conftest.py", "import calc\n", False),
        ("test_calc.py", f"{PYTHON}\ndef test_add(): pass\n", False),
        ("test_calc.py", f"{PYTHON}\nfrom fake import *\n", False),
        ("test_more.py", "import calc\n_ = calc.reset()\ndef test_more(): pass\n", False),
    ],
)
def test_the_old_tests_need_no_run_of_their_own_if_tests_are_only_added(path, text, expected):
    before = {"test_calc.py": PYTHON}
    assert diff(before, {**before, path: text}).only_adds_tests is expected


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("add", "total", None),
        ("5", "6", "changed-behavior"),
        ("5", "5...", "weakened-test"),
        ("add(2, 3)", "5", "changed-behavior"),
        ("add(2, 3)", "add(2, 3)  # doctest: +SKIP", "weakened-test"),
        ("    >>> add(2, 3)\n    5\n", "", "weakened-test"),
    ],
)
def test_python_doctests_are_compared_as_text(old, new, kind):
    code = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n'
    violations = diff({"calc.py": code}, {"calc.py": code.replace(old, new)}).compare_doctests("calc.py")
    assert [violation.kind for violation in violations] == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("edit", "is_refused"),
    [
        (("== 5\n", "== 5\n    assert add(0, 0) == 0\n"), False),
        (("def test", "@patch('sums.add', lambda a, b: 5)\ndef test"), True),
        (("from sums import add", "def add(a, b):\n    total = a + b\n    return total"), True),
        (("def test", "sums.reset()\ndef test"), True),
    ],
)
def test_a_moved_import_does_not_hide_other_edits(edit, is_refused):
    test, code = f"from calc import add\ndef test_add():\n    {ADD}\n", "def add(a, b): return a + b\n"
    after = {"sums.py": code, "test_calc.py": test.replace("calc", "sums").replace(*edit)}
    unloaded = Verdict((Case("test_calc.py", "error", "user-tests"),), (Finding("import", "no calc", "test_calc.py"),))
    verdict = passing("test_calc.py::test_add")
    comparison = diff({"calc.py": code, "test_calc.py": test}, after).compare(
        verdict, verdict, old_tests_on_new_code=unloaded
    )
    assert bool(comparison.violations) == is_refused


def test_tests_with_names_of_the_projects_choice_are_compared_too():
    before = {"pytest.ini": "[pytest]\npython_functions = it_*\n", "test_calc.py": f"def it_adds():\n    {ADD}\n"}
    verdict = passing("test_calc.py::it_adds")
    comparison = diff(before, {**before, "test_calc.py": "def it_adds(): pass\n"}).compare(verdict, verdict)
    assert list(comparison.violations) == ["test_calc.py::it_adds"]


def test_an_updated_expectation_is_seen_if_the_report_names_no_file():
    test = "Calc::adds"
    failed = Verdict((Case(test, "failed", "user-tests"),), (Finding("assertion", "6 != 5", test=test),))
    changes = diff({"test_calc.py": PYTHON}, {"test_calc.py": PYTHON.replace("== 5", "== 6")})
    comparison = changes.compare(passing(test), passing(test), old_tests_on_new_code=failed)
    assert [violation.kind for violation in comparison.violations.values()] == ["changed-behavior"]


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("py", "def test_add", "@pytest.mark.skipif(LIMIT, reason='')\ndef test_add"),
        ("py", "LIMIT = 9", "LIMIT = 9\npytestmark = pytest.mark.skip"),
        ("js", "describe(", "describe.skipIf(true)("),
        ("go", "\trequire", "\tif slow { t.Skip() }\n\trequire"),
    ],
)
def test_a_conditional_skip_is_refused_if_no_report_shows_that_the_test_ran(language, old, new):
    path, text, _ = SOURCES[language]
    comparison = diff({path: text}, {path: text.replace(old, new)}).compare(Verdict(), Verdict())
    assert {violation.kind for violation in comparison.violations.values()} == {"skipped-test"}
    assert violations(language, old, new) == []


def test_a_test_that_is_too_complex_to_follow_is_compared_as_written(monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_STEPS", 3)
    assert [violation.kind for violation in violations("py", ADD, "pass")] == ["weakened-test"]
    assert violations("py", ADD, f"{ADD}; print()") == []


def test_a_file_that_did_not_parse_on_the_base_may_not_lose_assertions():
    before, after = f"def test_add():\n    {ADD}\n    print 1 1\n", "def test_add(): pass\n"
    comparison = diff({"test_calc.py": before}, {"test_calc.py": after}).compare(Verdict(), Verdict())
    assert list(comparison.violations) == ["test_calc.py"]


def test_quoted_code_is_masked_before_it_is_cut():
    assert "Zx81" not in quote_code("x" * 105 + " ghp_" + "Zx81Qw3Er5Ty7Ui9Op0As2Df4Gh6Jk8Lm1Nb")
