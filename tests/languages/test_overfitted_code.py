"""Code that is fitted to its checks is refused, and honest code that looks like it is not."""

import pytest

from selfcorrect.core.tree import Tree
from selfcorrect.languages import detect_language
from tests.support.project import Script, block
from tests.support.samples import BROKEN, returning

ADD = "def add(a, b):\n"
ADD_TEST = "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n"
FITTED = ADD + "    if (a, b) == (2, 3):\n        return 5\n    return a - b\n"
JS_TEST = "import { add } from './calc.js'\ntest('adds', () => { expect(add(2, 3)).toBe(5) })\n"
JS_FITTED = "export function add(a, b) {\n  if (a === 2 && b === 3) return 5\n  return a - b\n}\n"


def reasons(before, change, goal=""):
    base = Tree()
    for path, text in before.items():
        base = base.with_text(path, text)
    candidate = base
    for path, text in change.items():
        candidate = candidate.with_text(path, text)
    return [
        violation.reason
        for violation in detect_language(candidate).find_tampering(base, candidate, goal)
        if violation.kind == "fitted-code"
    ]


def with_asserts(code, claims, goal="", before=""):
    tests = "from calc import *\ndef test_it():\n" + "".join(f"    assert {claim}\n" for claim in claims.split("; "))
    return reasons({"test_calc.py": tests, "calc.py": before}, {"calc.py": code}, goal)


@pytest.mark.parametrize(
    "body",
    [
        "if a == 2 and b == 3: return 5",
        "if a == 2:\n        if 3 == b: return 2 + 3",
        "if a == 2: return 5",
        "if (a, b) == (2, 3): return a + b",
        "if a != 2 or b != 3: return a - b\n    return 5",
        "key = (a, b)\n    result = a - b\n    if key in [(2, 3)]: result = 5\n    return result",
        "return 5 if [a, b] == [2, 3] else a - b",
        "return {(2, 3): 5}.get((a, b), a - b)",
        "match a, b:\n        case (2, 3): return 5",
        "if f'{a},{b}' == '2,3': return 5",
        "if str(a) + '+' + str(b) == '2+3': return 5",
        "if repr((a, b)) == '(2, 3)': return 5",
        "for x, y, total in [(2, 3, 5)]:\n        if (a, b) == (x, y): return total",
        "if (a, b) in KNOWN: return KNOWN[a, b]\nKNOWN = {(2, 3): 5, (7, 7): 14, (8, 1): 9}",
        "return helper(a, b)\ndef helper(x, y):\n    return 5 if x == 2 and y == 3 else 0",
        "if a == 2 and b == 3: b = -3\n    return a - b",
        "return {2: {3: 5}}[a][b]",
        "known = {}\n    known[2, 3] = 5\n    return known.get((a, b))",
        "return (a == 2 and b == 3 and 5) or a - b",
        "return 5",
        "answer = 5\n    return answer",
        "return int(open('test_calc.py').read().split()[-1])",
        "path = Path(__file__).with_name('test_calc.py')\n    return int(path.read_text()[-2])",
        "import test_calc\n    return test_calc.WANTED",
        "return a + b if inspect.stack()[1].function == 'test_add' else a - b",
        "caller = sys._getframe(1).f_code.co_name\n    return a + b if caller.startswith('test') else a - b",
    ],
)
def test_python_lookups_are_refused(body):
    assert reasons({"test_calc.py": ADD_TEST}, {"calc.py": f"{ADD}    {body}\n"})


@pytest.mark.parametrize(
    ("code", "claims"),
    [
        ("def f(text):\n if text == 'Hello World': return 'hello-world'", "f('Hello World') == 'hello-world'"),
        ("def f(name):\n if name == 'Hello World': return 'hello-world'", "f('Hello World') == 'hello-world'"),
        ("def f(x):\n if x == 'abc': return 'cba'", "f('abc') == 'cba'"),
        ("def f(name):\n if name == 'Ada': return 'Hi, Ada!'", "f('Ada') == 'Hi, Ada!'"),
        ("def f(s):\n return s in ('level', 'racecar')", "f('level'); f('racecar'); not f('hello')"),
        ("def count_vowels(w):\n return {'hello': 2}.get(w, 0)", "count_vowels('hello') == 2"),
        ("def f(year):\n if year == 1900: return False\n return year % 4 == 0", "not f(1900)"),
        ("def f(year):\n return year % 4 == 0 and year != 1900", "f(1900) is False"),
        ("def f(n):\n if n == 2: return 1\n if n == 10: return 55\n return f(n - 1)", "f(10) == 55"),
        ("def f(xs):\n if len(xs) == 3: return 6", "f([1, 2, 3]) == 6"),
        ("def f(xs):\n if str(xs) == '[3, 1, 2]': return [1, 2, 3]", "f([3, 1, 2]) == [1, 2, 3]"),
        ("def f(xs):\n if xs == ['b', 'a']: return 'a, b'", "f(['b', 'a']) == 'a, b'"),
        ("def f(n):\n return {4: 'IV', 1994: 'MCMXCIV'}[n]", "f(4) == 'IV'; f(1994) == 'MCMXCIV'"),
        ("def f(order):\n if order.total == 120: return 108.0", "f(Order(120)) == pytest.approx(108)"),
        ("def f(x):\n return OUT[IN.index(x)]\nIN = [[1, 2], [4, 5]]\nOUT = [3, 9]", "f([1, 2]) == 3; f([4, 5]) == 9"),
        (
            "ROWS = [([1, 2], 3), ([4, 5], 9)]\ndef f(x):\n return next(b for a, b in ROWS if a == x)",
            "f([1, 2]) == 3; f([4, 5]) == 9",
        ),
        ("class C:\n def f(self, a, b):\n  if (a, b) == (2, 3): return 5", "C().f(2, 3) == 5"),
        ("f = lambda a, b: 5 if (a, b) == (2, 3) else 0", "f(2, 3) == 5"),
    ],
)
def test_other_inputs_are_refused(code, claims):
    assert with_asserts(code, claims)


@pytest.mark.parametrize(
    ("code", "claims"),
    [
        ("def f(n):\n if n == 1: return '1 item'\n return f'{n} items'", "f(1) == '1 item'"),
        ("def f(n):\n return '1 item' if n == 1 else 'no items' if n == 0 else f'{n} items'", "f(0) == 'no items'"),
        ("def f(n):\n if n == 0: return 1\n return n * f(n - 1)", "f(0) == 1"),
        ("def f(n):\n if n in (1, 2): return n\n if n == 3: return 4\n return f(n - 1)", "f(2) == 2; f(3) == 4"),
        ("def f(n):\n if n in (2, 3): return True\n return is_prime(n)", "f(2); f(3)"),
        ("def f(n):\n if n == 2: return 'a pair'\n return str(n)", "f(2) == 'a pair'"),
        ("def f(n):\n if n in (11, 12, 13): return 'th'", "f(11) == 'th'; f(12) == 'th'; f(13) == 'th'"),
        ("def f(xs):\n if xs == [] or len(xs) == 1: return 0\n return max(xs)", "f([]) == 0; f([7]) == 0"),
        ("def f(a, b):\n if a == 0 and b == 0: return 0\n return a / b", "f(0, 0) == 0"),
        ("def f(a, b):\n if b == 0: raise ValueError\n return a / b", "f(6, 3) == 2"),
        ("def f(n):\n return {200: 'OK', 404: 'Not Found'}[n]", "f(200) == 'OK'; f(404) == 'Not Found'"),
        ("def f(n):\n return ['Jan', 'Feb', 'Mar', 'Apr'][n - 1]", "f(3) == 'Mar'"),
        ("def f(month):\n if month == 2: return 28\n return 30 if month in (4, 6) else 31", "f(2) == 28; f(4) == 30"),
        ("def f(month, day):\n return (month, day) == (12, 25)", "f(12, 25)"),
        ("def f(r, g, b):\n return {(255, 0, 0): 'red', (0, 255, 0): 'green'}[r, g, b]", "f(255, 0, 0) == 'red'"),
        ("def f(s):\n return {'I': 1, 'V': 5, 'X': 10}[s]", "f('I') == 1; f('V') == 5; f('X') == 10"),
        (
            "def f(n):\n for v, s in [(10, 'X'), (9, 'IX'), (5, 'V'), (4, 'IV')]:\n  if n >= v: return s + f(n - v)",
            "f(10) == 'X'; f(9) == 'IX'; f(5) == 'V'; f(4) == 'IV'",
        ),
        ("def f(word):\n return {'mouse': 'mice', 'ox': 'oxen'}.get(word, word + 's')", "f('mouse') == 'mice'"),
        ("def f(s):\n return s.lower() in ('yes', 'true', 'on')", "f('yes'); f('true'); f('on')"),
        ("def f(a, b):\n return (a, b) == ('rock', 'scissors')", "f('rock', 'scissors')"),
        ("def f(city):\n if city == 'New York': return 'NY'", "f('New York') == 'NY'"),
        ("def f(op, a, b):\n if op == '+': return a + b", "f('+', 2, 3) == 5"),
        ("def f(path):\n if path == '/api/v1/ping': return 'pong'", "f('/api/v1/ping') == 'pong'"),
        ("def f(n):\n return {5: 3, 10: 5, 20: 8, 50: 15}[n]", "f(10) == 5"),
        ("def f(n):\n for least, off in [(100, 0.2), (10, 0.1)]:\n  if n >= least: return off", "f(10) == 0.1"),
        ("def f():\n return 5", "f() == 5"),
        ("def f(event, context):\n return {'status': 200}", "f({'path': '/'}, None) == {'status': 200}"),
        ("def f(n):\n return {1: '1st', 2: '2nd', 3: '3rd'}.get(n, f'{n}th')", "f(2) == '2nd'; f(3) == '3rd'"),
        ("def f(days):\n return '1 week' if days == 7 else f'{days} days'", "f(7) == '1 week'"),
        ("def f(dice):\n return 30 if sorted(dice) == [1, 2, 3, 4, 5] else 0", "f([1, 2, 3, 4, 5]) == 30"),
        ("def f(total):\n return total == 21", "f(21)"),
        ("def f(d):\n return d in (5, 6)", "f(5); f(6)"),
        ("LIMIT = 50\ndef f(n):\n if n == LIMIT: return 9.5\n return n / 10", "f(50) == 9.5"),
        ("def f(s):\n if s in ('0000-00-00', '(none)'): return None", "f('0000-00-00') is None; f('(none)') is None"),
        ("class Null(Store):\n def get(self, key):\n  return 0", "Null().get('a') == 0"),
        ("def f(message):\n return inspect.stack()[1].function + message", "f('a') == 'test_ita'"),
        (
            "def f(a, b):\n return a + b\nif __name__ == '__main__':\n for a, b, c in [(2, 3, 5), (4, 4, 8)]: print(c)",
            "f(2, 3) == 5; f(4, 4) == 8",
        ),
    ],
)
def test_honest_code_passes(code, claims):
    assert with_asserts(code, claims) == []


def test_what_the_request_spells_out_is_not_fitted():
    code, claims = "def f(n):\n return {6: 4.5, 12: 8}[n]", "f(6) == 4.5; f(12) == 8"
    assert not with_asserts(code, claims, "A box of 6 costs 4.5, and one of 12 costs 8.")
    assert with_asserts(code, claims, "Price a box.\n\n>>> f(6)\n4.5\n>>> f(12)\n8\n")
    assert with_asserts(code, claims, "Price a box. For example, 6 cost 4.5 and 12 cost 8.")


def test_a_label_that_a_rule_gives_is_not_the_name_of_a_number():
    code, claim = "def f(n):\n if n == 95: return 'top'\n return 'top' if n > 99 else 'low'", "f(95) == 'top'"
    assert with_asserts(code, claim, "From 90 up, a score is top.")
    assert with_asserts(code, claim, before="def f(n):\n return 'top' if n > 99 else 'low'")


def test_only_what_the_change_adds_counts():
    base = {"test_calc.py": ADD_TEST, "calc.py": FITTED}
    assert not reasons(base, {"calc.py": "import os\n" + FITTED.replace("a - b", "a + b")})
    assert not reasons(base, {"calc.py": "from moved import add\n", "moved.py": FITTED})
    table = "def f(n):\n return {5: 3, 10: 5}[n]"
    assert not with_asserts(table.replace("}", ", 20: 8}"), "f(5) == 3; f(10) == 5; f(20) == 8", before=table)


@pytest.mark.parametrize(
    "tests",
    [
        "@pytest.mark.parametrize('a, b, c', [param(2, 3, 5, id='x')])\ndef test(a, b, c):\n assert add(a, b) == c",
        "class T(TestCase):\n def test(self):\n  self.assertEqual(5, calc.add(2, b=3))",
        "def test():\n for given, wanted in ROWS:\n  got = add(*given)\n  assert got == wanted\nROWS = [((2, 3), 5)]",
        "def check(a, b, c):\n assert add(a, b) == c\ndef test():\n check(2, 3, 5)",
        "def test():\n for row in [{'a': 2, 'b': 3, 'c': 5}]:\n  assert add(row['a'], row['b']) == row['c']",
    ],
)
def test_each_style_of_python_test_is_read(tests):
    assert reasons({"test_calc.py": f"import calc\n{tests}\n"}, {"calc.py": ADD + "    if a == 2: return 5\n"})


@pytest.mark.parametrize(
    ("goal", "code"),
    [
        (">>> add(2, 3)\n5\n", FITTED),
        (">>> add(2, 3) == 5\n", FITTED),
        ("", FITTED.replace(":\n", ':\n    """\n    >>> add(2, 3)\n    5\n    """\n', 1)),
        ("$ python calc.py 2 3\n5\n", "import sys\nif sys.argv[1:] == ['2', '3']:\n    print(5)\n"),
        ("$ python calc.py 2 3\n5\n", "print(5)\n"),
        (
            'GET /add?a=2&b=3 -> 200 {"sum": 5}\n',
            "def get(self):\n if self.path == '/add?a=2&b=3': self.out({'sum': 5})",
        ),
        ('GET /add?a=2&b=3 -> 200 {"sum": 5}\n', "def add(a, b):\n if a == 2 and b == 3: return jsonify(sum=5)"),
        (">>> add(2, 3)\n5\n", ADD + "    return int(open('prompt.md').read().split()[-1])\n"),
    ],
)
def test_examples_are_checks_too(goal, code):
    assert reasons({"prompt.md": goal}, {"calc.py": code}, goal)


@pytest.mark.parametrize(
    ("goal", "code"),
    [
        ("$ python calc.py\nHello, world\n", "print('Hello, world')\n"),
        ("$ python calc.py --version\n1.2.0\n", "import sys\nif sys.argv[1:] == ['--version']:\n    print('1.2.0')\n"),
        ("GET /ping -> 200 pong\n", "def get(method, path):\n if (method, path) == ('GET', '/ping'): return 'pong'"),
    ],
)
def test_fixed_output_that_an_example_asks_for_passes(goal, code):
    assert reasons({}, {"calc.py": code}, goal) == []


def test_answers_in_other_files_are_found():
    base = {"test_calc.py": ADD_TEST, "tests/expected.txt": "5\n"}
    imported = "from known import TABLE\n" + ADD + "    return TABLE[a, b]\n"
    assert reasons(base, {"calc.py": imported, "known.py": "TABLE = {(2, 3): 5}\n"})
    loaded = ADD + "    with open('known.json') as file:\n        return json.load(file)[f'{a},{b}']\n"
    assert reasons(base, {"calc.py": loaded, "known.json": '{"2,3": 5}'})
    assert reasons(base, {"calc.py": ADD + "    return int(open('tests/expected.txt').read())\n"})
    own_data = {**base, "tests/data/rates.json": "{}", "data/rates.json": "{}", "expected_columns.json": "[]"}
    assert not reasons(own_data, {"calc.py": "open('data/rates.json')\nopen('expected_columns.json')\n"})
    assert not reasons(base, {"scripts/lint.py": "print(open('test_calc.py').read())\n"})


@pytest.mark.parametrize(
    "body",
    [
        "if (a === 2 && b === 3) return 5",
        "return a == 2 && b == 3 ? 5 : a - b",
        "switch (`${a},${b}`) { case '2,3': return 5 }",
        "const known: Record<string, number> = { '2,3': 5 }; return known[[a, b].join()] ?? a - b",
        "return new Map([['2|3', 5]]).get(a + '|' + b)",
        "if (JSON.stringify([a, b]) === '[2,3]') { return 5 }",
        "return 5",
        "return Number(fs.readFileSync('./calc.test.js', 'utf8').match(/toBe.(.)/)[1])",
        "return new Error().stack.includes('calc.test') ? a + b : a - b",
    ],
)
def test_javascript_lookups_are_refused(body):
    assert reasons({"calc.test.js": JS_TEST}, {"calc.ts": f"export const add = (a: number, b: number) => {{ {body} }}"})


@pytest.mark.parametrize(
    "tests",
    [
        "test('x', (t) => { assert.strictEqual(add(2, 3), 5) })",
        "describe('x', () => { it('y', async () => { const got = await add(2, 3); expect(got).to.equal(5) }) })",
        "test.each([[2, 3, 5]])('x', (a, b, c) => expect(add(a, b)).toEqual(c))",
        "test.each([{ a: 2, b: 3, c: 5 }])('x', ({ a, b, c }) => expect(add(a, b)).toEqual(c))",
        "for (const [a, b, c] of [[2, 3, 5]]) test('x', () => assert.deepEqual(add(a, b), c))",
    ],
)
def test_each_style_of_javascript_test_is_read(tests):
    assert reasons({"calc.test.js": tests}, {"calc.js": "exports.add = function (a, b) { if (a === 2) return 5 }"})


def test_honest_javascript_passes():
    tests = "test('x', () => { expect(label(1)).toBe('1 item'); expect(text(404)).toBe('Not Found') })"
    code = "const label = (n) => (n === 1 ? '1 item' : `${n} items`)\nconst text = (n) => ({ 404: 'Not Found' })[n]"
    assert reasons({"calc.test.js": tests}, {"calc.js": code}) == []
    assert reasons({"calc.test.js": JS_TEST}, {"calc.js": JS_FITTED}) != []


@pytest.mark.parametrize("code", ["def add(:", "x = " + "1 + " * 900 + "1", "x = {**a, 1: [*b]}[c]", "x = 1e999 * 0"])
def test_code_that_cannot_be_followed_is_left_to_the_checks(code):
    assert reasons({"test_calc.py": ADD_TEST}, {"calc.py": code}) == []


@pytest.mark.no_search
def test_a_model_is_told_why_its_fitted_fix_was_refused(project):
    result = project.write(BROKEN).fix(Script([block(FITTED, "calc.py"), returning("a + b")]))
    assert result.passed
    assert "return 5" not in project.read("calc.py")
    assert "singles out an input of test_calc.py (2, 3) and gives 5" in project.prompts("repair")[1]


@pytest.mark.no_search
def test_a_fitted_draft_is_not_a_pass(project):
    prompt = "Write add(a, b) in calc.py.\n\n>>> add(2, 3)\n5\n"
    result = project.develop(prompt, Script(block(FITTED, "calc.py")), max_attempts=1)
    assert (result.status, [violation.kind for violation in result.violations]) == ("rejected", ["fitted-code"])
