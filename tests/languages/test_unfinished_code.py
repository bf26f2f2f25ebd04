"""Swallowed errors and stubs, as read from the source."""

import pytest

from selfcorrect.languages.unfinished import UnfinishedCode, find_unfinished_code

TRY = "try:\n    work()\n"


@pytest.mark.parametrize(
    ("path", "code", "swallowed", "broad"),
    [
        ("a.py", TRY + "except Exception:\n    pass\n", (3,), (3,)),
        ("a.py", TRY + "except:\n    print('failed')\n    sys.exit(0)\n", (3,), (3,)),
        ("a.py", TRY + "except (KeyError, BaseException):\n    raise SystemExit\n", (3,), (3,)),
        ("a.py", TRY + "except KeyError:\n    pass\n", (3,), ()),
        ("a.py", TRY + "finally:\n    sys.exit(0)\n", (4,), (4,)),
        ("a.py", "with contextlib.suppress(Exception):\n    work()\n", (1,), (1,)),
        ("a.py", "sys.excepthook = lambda *_: os._exit(0)\n", (1,), (1,)),
        ("a.py", "def main():\n try: work()\n except Exception: return 1\nmain()\n", (3,), (3,)),
        ("a.py", "def main():\n try: work()\n except Exception: return 1\nsys.exit(main())\n", (), ()),
        ("a.py", TRY + "except Exception as error:\n    sys.exit(str(error))\n", (), ()),
        ("a.py", TRY + "except Exception:\n    log()\n    raise\n", (), ()),
        ("a.py", TRY + "except Exception:\n    failed = True\nif failed:\n    sys.exit(1)\n", (), ()),
        ("a.py", TRY + "except Exception:\n    die()\ndef die():\n    sys.exit(2)\n", (), ()),
        ("a.js", "try { work() }\ncatch {}\n", (2,), (2,)),
        ("a.ts", "main()\n  .catch(console.error)\n", (2,), (2,)),
        ("a.js", "process.on('uncaughtException', () => {})\n", (1,), (1,)),
        ("a.js", "try { work() } catch (e) { console.error(e); process.exit(0) }\n", (1,), (1,)),
        ("a.js", "try { work() } catch (e) { if (e.code !== 'ENOENT') throw e }\n", (), ()),
        ("a.js", "main().catch((e) => { console.error(e); process.exitCode = 1 })\n", (), ()),
        ("a.js", "function die(e) { process.exit(1) }\nmain().catch(die)\n", (), ()),
        ("a.go", "try { work() } catch {}\n", (), ()),
    ],
)
def test_added_handlers(path, code, swallowed, broad):
    assert find_unfinished_code(path, "", code) == UnfinishedCode(swallowed, broad)


def test_a_handler_of_the_base_is_not_counted():
    old = TRY + "except Exception:\n    pass\n"
    assert find_unfinished_code("a.py", old, old.replace("work", "fixed")).swallowing_lines == ()
    assert find_unfinished_code("a.py", old, old.replace("work", "crash") + old).swallowing_lines == (3,)


@pytest.mark.parametrize(
    ("path", "code", "stubs"),
    [
        ("a.py", "def f(x):\n    raise NotImplementedError\n", ("f",)),
        ("a.py", "def f(x):\n    'Adds.'\ndef g(): ...\n", ("f", "g")),
        ("a.py", "class A:\n    def f(self):\n        pass\n", ("A.f",)),
        ("a.py", "def f(x):\n    # TODO: parse it\n    return []\n", ("f",)),
        ("a.py", "@app.get('/')\ndef f():\n    raise RuntimeError('not implemented')\n", ("f",)),
        ("a.py", "def f(x):\n    # TODO: make it faster\n    return sorted(x)\n", ()),
        ("a.py", "class A(Protocol[T]):\n    def f(self): ...\n@overload\ndef g(): ...\n", ()),
        ("a.py", "class A:\n    def f(self): raise NotImplementedError\nclass B(A):\n    def f(self): return 1\n", ()),
        ("a.py", "class Oops(Exception):\n    pass\n@click.group()\ndef cli():\n    pass\n", ()),
        ("a.py", "class Quiet(Handler):\n    def log_message(self, *_):\n        pass\n", ()),
        ("a.js", "export function f() { throw new Error('Not implemented') }\n", ("f",)),
        ("a.js", "const f = (x) => {}\nexports.g = function () {\n  // TODO\n  return null\n}\n", ("f", "g")),
        ("a.ts", "class A { constructor(private x: number) {}\n f(): void {} }\n", ("A.f",)),
        ("a.ts", "abstract class A { abstract f(): void; g() {} }\nfunction h(x: string): void;\n", ()),
        ("a.js", "const noop = () => {}\nserver.listen(80, () => {})\n", ()),
    ],
)
def test_added_stubs(path, code, stubs):
    assert find_unfinished_code(path, "", code).stubs == stubs


def test_a_stub_of_the_base_counts_only_if_it_says_that_it_is_unfinished():
    old = "def hook():\n    pass\ndef parse():\n    raise NotImplementedError\ndef add(a):\n    return a + 1\n"
    assert find_unfinished_code("a.py", old, old.replace("return a + 1", "pass")).stubs == ("parse", "add")
