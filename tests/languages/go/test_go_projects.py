"""Go projects from end to end. They share one go.mod, and so one install."""

import base64
import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from selfcorrect.languages.go.modules import NEW_GO_MOD
from tests.support.needs import missing
from tests.support.project import Script, block

CALC = """\
package calc

import "fmt"

// Add returns the sum.
func Add(a, b int) int {
	return a - b
}

func Show(a int) string {
	return fmt.Sprint(a)
}
"""
CALC_TESTS = """\
package calc

import "testing"

func TestAdd(t *testing.T) {
	t.Run("two words", func(t *testing.T) {
		t.Log("about to add")
		if got := Add(2, 3); got != 5 {
			t.Errorf("Add(2, 3) = %d, want 5", got)
		}
	})
	t.Run("later", func(t *testing.T) { t.Skip() })
}

func TestShow(t *testing.T) {
	if Show(1) != "1" {
		t.Fatal("wrong")
	}
}
"""


@pytest.fixture
def go(project):
    if not shutil.which("go"):
        missing("go is not installed")
    return project


def package(name, code, tests="func TestIt(t *testing.T) {}\n"):
    header = f"package {name}\n\n"
    return {f"{name}/{name}.go": header + code, f"{name}/{name}_test.go": f'{header}import "testing"\n\n{tests}'}


def test_validate_reports_each_test_and_each_way_to_fail(go):
    crashes = 'func TestAt(t *testing.T) { t.Run("x", func(*testing.T) { At(3) }) }\nfunc TestLater(t *testing.T) {}\n'
    files = {
        "go.mod": NEW_GO_MOD,
        "calc.go": CALC,
        "calc_test.go": CALC_TESTS + "\nfunc FuzzAdd(f *testing.F) { f.Add(1); f.Fuzz(func(*testing.T, int) {}) }\n",
        "example_test.go": "package calc\n\nfunc ExampleShow() {\n\tShow(1)\n\t// Output: 1\n}\n",
        "calc_windows_test.go": 'package calc\n\nimport "testing"\n\nfunc TestWindows(t *testing.T) { t.Fail() }\n',
        **package("panics", "func At(i int) int { return []int{1}[i] }\n", crashes),
        **package("broken", "func F() int { return x }\n"),
        **package("vetted", 'import "fmt"\n\nfunc F() { fmt.Printf("%d", "x") }\n'),
        **package("exits", 'import "os"\n\nfunc init() { os.Exit(0) }\n'),
    }
    result = go.write(files).validate()
    assert {case.id: case.outcome for case in result.verdict.cases} == {
        "calc_test.go::TestAdd": "failed",
        "calc_test.go::TestAdd[two_words]": "failed",
        "calc_test.go::TestAdd[later]": "skipped",
        "calc_test.go::TestShow": "passed",
        "calc_test.go::FuzzAdd": "passed",
        "calc_test.go::FuzzAdd[seed#0]": "passed",
        "example_test.go::ExampleShow": "failed",
        "panics/panics_test.go::TestAt": "failed",
        "panics/panics_test.go::TestAt[x]": "failed",
        "broken/broken_test.go": "error",
        "vetted/vetted_test.go": "error",
        "exits/exits_test.go": "error",
    }
    assert {finding.test: (finding.location, finding.headline[:40]) for finding in result.findings} == {
        "calc_test.go::TestAdd[two_words]": ("calc_test.go:9", "Add(2, 3): expected 5, got -1"),
        "example_test.go::ExampleShow": (None, "expected 1, got "),
        "panics/panics_test.go::TestAt[x]": ("panics/panics.go:3", "panic: runtime error: index out of range"),
        "broken/broken_test.go": ("broken/broken.go:3", "undefined: x"),
        "vetted/vetted_test.go": ("vetted/vetted.go:5", 'fmt.Printf format %d has arg "x" of wron'),
        "exits/exits_test.go": (None, "the process exited with code 0 before th"),
    }
    assert [violation.kind for violation in result.violations] == ["early-exit"]


def test_fix_replaces_one_function_and_the_gate_judges_branches(go):
    go.write({"go.mod": NEW_GO_MOD, "calc.go": CALC, "calc_test.go": CALC_TESTS})
    result = go.fix(Script(block("func Add(a, b int) int {\n\treturn a + b\n}\n", language="go")))
    assert (result.status, result.evidence) == ("passed", "user-tests")
    assert go.read("calc.go") == CALC.replace("a - b", "a + b")

    def validate_branch(name, files):
        go.git("switch", "-c", name, "main")
        go.write(files).git("add", "-A")
        go.git("commit", "-m", name)
        return go.validate(base="main", head=name)

    go.git("init")
    go.git("add", "-A")
    go.git("commit", "-m", "Start")
    gutted = validate_branch("gutted", {"calc_test.go": CALC_TESTS.replace('t.Fatal("wrong")', 't.Log("wrong")')})
    assert (gutted.status, gutted.rewritten_tests) == ("rejected", ("calc_test.go::TestShow",))
    tagged = validate_branch("tagged", {"calc_windows.go": "package calc\n\nfunc F() int { return x }\n"})
    assert (tagged.status, "The build leaves out calc_windows.go" in tagged.message) == ("unverified", True)


def test_tagged_tests_are_named_and_a_change_behind_a_tag_is_not_a_pass(go):
    tagged = '//go:build integration\n\npackage {}\n\nimport "testing"\n\nfunc TestDB(t *testing.T) {{}}\n'
    go.write({
        "go.mod": NEW_GO_MOD,
        **package("calc", "func One() int { return 1 }\n"),
        "calc/db.go": "//go:build integration\n\npackage calc\n",
        "calc/db_test.go": tagged.format("calc"),
        "calc/os_windows.go": "package calc\n",
        "e2e/all_test.go": tagged.format("e2e"),
    })  # fmt: skip
    go.git("init")
    go.git("add", "-A")
    go.git("commit", "-m", "Start")

    plain = go.validate()
    assert (plain.status, plain.unbuilt_tests) == ("passed", ("calc/db_test.go::TestDB", "e2e/all_test.go::TestDB"))
    assert plain.message == "1 passed. Not built, and so not run: 2 tests in calc/db_test.go, e2e/all_test.go."
    part = go.validate(test_command="go test -tags integration ./calc")
    assert (part.status, part.unbuilt_tests) == ("unverified", ("e2e/all_test.go::TestDB",))

    go.git("switch", "-c", "work")
    go.git("rm", "calc/os_windows.go")
    go.write(
        {
            "calc/db.go": go.read("calc/db.go") + "\nvar DB int\n",
            "e2e/new_test.go": tagged.format("e2e").replace("DB", "New"),
        }
    )
    go.git("add", "-A")
    go.git("commit", "-m", "Change")
    changed = go.validate(base="main", head="work")
    assert (changed.status, *changed.verdict.gaps) == (
        "unverified",
        "The build leaves out calc/db.go, e2e/new_test.go, calc/os_windows.go, so the change there was not checked. "
        "Add a `[[checks]]` command that builds it, such as `go test -tags integration ./...` and "
        "`GOOS=windows go vet ./...`, or list the path in `exclude`.",
    )
    checks = [{"command": "go test -tags integration ./..."}]
    settled = go.validate(base="main", head="work", checks=checks, exclude=["*_windows.go"])
    assert (settled.status, settled.unbuilt_tests) == ("passed", ()), settled.message


def test_a_command_builds_only_the_tagged_files_that_it_reaches(go):
    tagged = "//go:build integration\n\npackage {}\n"
    go.write({
        "go.mod": NEW_GO_MOD,
        **package("a", ""),
        **package("b", ""),
        "a/x_test.go": tagged.format("a_test"),
        "a/y_windows.go": "package a\n",
        "b/x.go": tagged.format("b"),
        "b/x_test.go": tagged.format("b"),
        "b/y_windows.go": "package b\n",
        "cmd/tool/main.go": 'package main\n\nimport _ "app/a"\n\nfunc main() {}\n',
        "cmd/gen.go": "//go:build ignore\n\npackage main\n\nfunc main() {}\n",
    })  # fmt: skip
    commands = (
        "cd a && go test -tags integration .",
        "go build -tags integration ./...",
        "GOOS=windows go list -deps ./cmd/tool || GOOS=windows go build ./cmd/tool",
        "go vet cmd/gen.go",
    )
    rejected = "GOFLAGS=$(echo -v) go test ./..."
    result = go.validate(test_command=rejected, checks=[{"command": command} for command in commands])
    assert {code.path for code in result.verdict.unbuilt if not code.is_compiled} == {"b/x_test.go", "b/y_windows.go"}


def test_develop_writes_tests_a_program_and_its_go_mod(go):
    tests = 'package slug\n\nimport "slug"\n\nfunc TestSlug(t *testing.T) {\n\tif slug.Slug("A") != "a" { t.Fail() }\n}'
    main = 'package main\n\nimport "os"\n\nfunc main() {}\n\nfunc Slug(s string) string {\n\t%s\n}\n'
    bodies = ('panic("not implemented")', "return strings.ToLower(s)")
    script = Script([block(main % body, language="go") for body in bodies], tests=block(tests, language="go"))
    result = go.develop("Write main.go with a function `Slug` that lowers the case of a title.", script)
    assert (result.status, result.evidence, result.attempts) == ("passed", "model-tests", 2)
    assert go.read("go.mod") == NEW_GO_MOD
    assert go.read("main.go").startswith('package main\n\nimport "strings"\n\nfunc main')


def test_a_program_without_tests_is_run(go):
    main = "package main\n\nfunc main() {\n\tcrash()\n}\n"
    files = {
        "go.mod": NEW_GO_MOD,
        "cmd/x/main.go": main,
        "cmd/x/crash.go": 'package main\n\nfunc crash() { panic("no") }\n',
    }
    (finding,) = go.write(files).validate().findings
    assert (finding.test, finding.location, finding.message) == ("cmd/x/main.go::run", "cmd/x/crash.go:3", "panic: no")


def test_without_tests_a_change_may_not_break_a_package_that_imports_it(go):
    user = 'package user\n\nimport "app/lib"\n\nvar N = lib.One()\n'
    library = "package lib\n\nfunc One() int { return 1 }\n"
    go.write(
        {"go.mod": NEW_GO_MOD, "lib/lib.go": library, "user/user.go": user, "old/old.go": "package old\nvar A = b"}
    )
    go.write({"main.go": "package main\n\nfunc main() {}\n"}).git("init")
    go.git("add", "-A")
    go.git("commit", "-m", "Start")
    go.git("switch", "-c", "work")
    go.write({"lib/lib.go": library.replace("One", "Uno")}).git("commit", "-am", "Rename")

    result = go.validate(base="main", head="work", checks=[{"command": "true"}])

    assert (result.status, [finding.location for finding in result.findings]) == ("failed", ["user/user.go:5"])


def test_a_module_comes_from_the_users_proxy_and_must_match_go_sum(go, monkeypatch):
    archive, manifest = io.BytesIO(), b"module example.com/lib\n"
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("example.com/lib@v1.0.0/go.mod", manifest)
    served = {"info": b'{"Version": "v1.0.0"}', "mod": manifest, "zip": archive.getvalue()}

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"
            self.send_response(200 if is_known else 401)
            self.end_headers()
            self.wfile.write(served[self.path.rpartition(".")[2]] if is_known else b"")

    go_sum = f"example.com/lib v1.0.0 h1:{'A' * 43}=\n"
    go.write({"go.mod": f"{NEW_GO_MOD}\nrequire example.com/lib v1.0.0\n", "go.sum": go_sum, "calc.go": CALC})
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GOPROXY", f"http://me:secret@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GOSUMDB", "off")
        result = go.validate()
        server.shutdown()
    assert result.failure == "dependency"
    assert "example.com/lib@v1.0.0 does not match its hash in go.sum" in result.findings[0].message
