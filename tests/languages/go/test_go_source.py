"""Go's layout, install plan and failure messages, without running Go."""

import json

import pytest

from selfcorrect.core.assertion import LiteralValue
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.dependencies.environment import EnvironmentRequest
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.languages.components import detect_components
from selfcorrect.languages.go import Go, failures, modules
from selfcorrect.languages.go.test_runner import CGO_PACKAGES, EVENTS, PACKAGES, GoSuiteRun
from selfcorrect_sandboxes import Execution, File

GO = Go()
TEST = 'package a\n\nimport "testing"\n\nfunc TestA(t *testing.T) {}\nfunc TestB(t *testing.T) {}\n'


def tree_of(files):
    return Tree({path: File(text.encode()) for path, text in files.items()})


def plan(tree, **request):
    return GO.resolve_environment(tree, EnvironmentRequest(tree, "docker", indexes=IndexConfig(), **request))


WORKSPACE = tree_of(
    {
        "go.work": '\ufeffgo 1.23\r\nuse (\r\n\t./api // the (main) one\r\n\t"./lib"\r\n)\r\n',
        "api/go.mod": "module example.com/api\n",
        "api/a_test.go": TEST,
        "lib/go.mod": "module example.com/lib\n",
        "lib/a_test.go": TEST,
        "tools/go.mod": "module example.com/tools\n\nreplace example.com/lib => ../lib\n",
        "tools/a_test.go": TEST,
        "tools/vendor/x/go.mod": "module x\n",
        "tools/vendor/x/a_test.go": TEST,
    }
)


def test_a_workspace_is_one_component_and_a_module_outside_it_another():
    assert [component.root for component in detect_components(WORKSPACE)] == ["", "tools"]
    assert modules.package_patterns(WORKSPACE) == ["./api/...", "./lib/..."]
    assert "GOWORK" not in plan(WORKSPACE).variables
    tools = plan(WORKSPACE, root="tools")
    assert tools.variables["GOWORK"] == "off"
    assert [path for path, _ in tools.environment.install.inputs] == ["lib/go.mod", "tools/go.mod"]


def test_only_a_changed_manifest_installs_again():
    environment = plan(WORKSPACE).environment
    assert plan(WORKSPACE.with_text("lib/a.go", "package a\n")).environment == environment
    assert plan(WORKSPACE.with_text("lib/go.sum", "x")).environment != environment


def test_an_image_with_a_test_command_is_used_as_it_is():
    spec = plan(WORKSPACE, image="golang:1", test_command="go test ./...")
    assert (spec.environment.install, spec.variables) == (None, {})


def test_the_install_gets_the_users_settings_without_their_password(monkeypatch, tmp_path):
    (tmp_path / "env").write_text("GOPRIVATE=corp.example\r\nGOPROXY=off\n")
    monkeypatch.setenv("GOENV", str(tmp_path / "env"))
    monkeypatch.setenv("GOPROXY", "https://me:secret@proxy.example/go,direct")
    monkeypatch.delenv("GOPRIVATE", raising=False)
    access = plan(WORKSPACE).environment.install.access
    assert dict(access.variables).items() >= {
        ("GOPRIVATE", "corp.example"),
        ("GOPROXY", "https://proxy.example/go,direct"),
    }
    assert [origin for origin, _ in access.credentials] == ["https://proxy.example/"]


TESTIFY = """    a_test.go:5: 
        \tError Trace:\ta_test.go:5
        \tError:      \tNot equal: 
        \t            \texpected: 5
        \t            \tactual  : -1
        \tTest:       \tTestA
"""  # noqa: W291


@pytest.mark.parametrize(
    ("output", "headline"),
    [
        ("    a_test.go:5: Add(2, 3) = -1; want 5\n", "Add(2, 3): expected 5, got -1"),
        ('    a_test.go:5: Slug("A b"): got "a b", want "a-b"\n', 'Slug("A b"): expected "a-b", got "a b"'),
        ("    a_test.go:5: Expected 5 but got -1\n", "expected 5, got -1"),
        ("    a_test.go:5: sum:\n        got:  -1\n        want: 5\n", "expected 5, got -1"),
        (TESTIFY, "expected 5, got -1"),
        ("    a_test.go:5: mismatch (-want +got):\n        - 5\n", "mismatch (-want +got): - 5"),
        ("    a_test.go:5: unexpected error: no\n", "unexpected error: no"),
    ],
)
def test_expected_and_actual_come_from_the_usual_messages(output, headline):
    finding = failures.parse_test_output(f"=== RUN   TestA\n{output}", tree_of({"p/a_test.go": TEST}), "p")
    assert (finding.location, finding.headline) == ("p/a_test.go:5", headline)


def read_run(events, stderr="", exit_code=1, files=None, listings=None):
    artifacts = {EVENTS: events.encode(), PACKAGES: b"m\t/w\t\n", **(listings or {})}
    execution = Execution(exit_code, "", stderr, 1, "/w", artifacts=artifacts)
    tree = tree_of({"a.go": "package a\n", "a_test.go": TEST, **(files or {})})
    return GoSuiteRun(GO, lambda test: "user-tests", tree, execution, explain=None).to_result()


def test_a_timeout_is_located_in_the_code_that_hangs():
    stacks = (
        r"panic: test timed out after 1s\n\ngoroutine 1 [chan receive]:\nm.TestMain(0x1)\n\t/w/a_test.go:9 +0x1\n"
        r"\ngoroutine 20 [runnable]:\nm.(*T).Spin(...)\n\t/w/a.go:4\nm.TestA(0x37?)\n\t/w/a_test.go:5 +0x1\n"
    )
    result = read_run(
        '{"Action":"run","Package":"m","Test":"TestA"}\n'
        f'{{"Action":"output","Package":"m","Test":"TestA","Output":"{stacks}"}}\n'
        '{"Action":"fail","Package":"m"}\n'
    )
    (finding,) = result.findings
    assert (finding.kind, finding.test, finding.location) == ("timeout", "a_test.go::TestA", "a.go:4")
    assert finding.frames[-1].function == "T.Spin"
    assert ([case.id for case in result.not_run], result.complete) == (["a_test.go::TestB"], False)


@pytest.mark.parametrize(("summary", "failing"), [("PASS", []), ("FAIL", ["a_test.go::TestA[inner]"])])
def test_a_failure_that_a_passing_test_provokes_is_none_but_one_that_test_main_hides_is(summary, failing):
    result = read_run(
        '{"Action":"fail","Package":"m","Test":"TestA/inner"}\n'
        '{"Action":"pass","Package":"m","Test":"TestA"}\n'
        '{"Action":"pass","Package":"m","Test":"TestB"}\n'
        f'{{"Action":"output","Package":"m","Output":"{summary}\\n"}}\n'
        '{"Action":"pass","Package":"m"}\n',
        exit_code=0,
    )
    assert [finding.test for finding in result.findings] == failing


def test_a_provoked_failure_does_not_hide_the_real_one():
    result = read_run(
        '{"Action":"fail","Package":"m","Test":"TestA/inner"}\n'
        '{"Action":"pass","Package":"m","Test":"TestA"}\n'
        '{"Action":"fail","Package":"m","Test":"TestB"}\n'
        '{"Action":"output","Package":"m","Output":"FAIL\\n"}\n'
        '{"Action":"fail","Package":"m"}\n'
    )
    assert [finding.test for finding in result.findings] == ["a_test.go::TestB"]


def test_an_older_go_prints_build_errors_as_text():
    result = read_run("FAIL\tm [build failed]\n", stderr="# m [m.test]\n./a_test.go:5:3: undefined: Add\n")
    (finding,) = result.findings
    assert (finding.kind, finding.test, finding.line) == ("import", "a_test.go", 5)
    assert GO.find_missing_target(finding, tree_of({"a.go": "", "a_test.go": TEST})) == RepairTarget("a.go", "Add")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("./a.go:5:3: undefined: Native", "environment"),
        ("package m\n\timports x.io/db: build constraints exclude all Go files in /modules/x.io/db@v1", "environment"),
        ("./a.go:5:3: undefined: Typo", "syntax"),
    ],
)
def test_what_a_missing_c_compiler_leaves_out_is_not_the_codes_fault(error, kind):
    files = {"c.go": 'package a\n\nimport "C"\n\nfunc Native() {}\n', "c_test.go": f"//go:build cgo\n\n{TEST}"}
    listings = {PACKAGES: b"m\t/w\tc.go/c_test.go\n", CGO_PACKAGES: b"m\t/w\t\n"}
    result = read_run("FAIL\tm [build failed]\n", stderr=f"# m\n{error}\n", files=files, listings=listings)
    assert {finding.test: finding.kind for finding in result.findings} == {
        "a_test.go": kind,
        "c_test.go": "environment",
    }
    assert "C compiler" in result.findings[-1].hint


@pytest.mark.parametrize(
    "message",
    [
        "it exited with code 2: go: -race requires cgo; enable cgo by setting CGO_ENABLED=1",
        'the build failed: cgo: C compiler "gcc" not found: exec: "gcc": executable file not found in $PATH',
        "Binary was compiled with 'CGO_ENABLED=0', go-sqlite3 requires cgo to work. This is a stub",
    ],
)
def test_a_failure_that_names_cgo_is_the_environments(message):
    finding = GO.refine_finding(Finding("runtime", message), WORKSPACE, WORKSPACE)
    assert (finding.kind, "C compiler" in finding.hint) == ("environment", True)


@pytest.mark.parametrize(
    ("flag", "listings", "kind"),
    [
        ("-race", {CGO_PACKAGES: b""}, "environment"),
        ("-race", {}, "assertion"),
        ("-v", {CGO_PACKAGES: b""}, "assertion"),
    ],
)
def test_a_test_that_starts_the_race_detector_without_cgo_is_the_environments(flag, listings, kind):
    body = f'\tif err := exec.Command("go", "test", "{flag}").Run(); err != nil {{\n\t\tt.Fatal(err)\n\t}}\n'
    source = f'package a\n\nimport "testing"\n\nfunc TestA(t *testing.T) {{\n{body}}}\n'
    events = [
        {"Action": "output", "Test": "TestA", "Output": "    a_test.go:7: exit status 2\n"},
        {"Action": "fail", "Test": "TestA"},
        {"Action": "output", "Output": "FAIL\n"},
        {"Action": "fail"},
    ]
    log = "".join(json.dumps(event | {"Package": "m"}) + "\n" for event in events)
    (finding,) = read_run(log, files={"a_test.go": source}, listings=listings).findings
    assert (finding.kind, finding.test) == (kind, "a_test.go::TestA")
    assert (flag in finding.message) == (kind == "environment")


@pytest.mark.parametrize(("own", "expected"), [("fail", "TestA"), ("pass", "inner")])
def test_a_test_that_no_file_defines_is_reported_only_if_no_other_fails(own, expected):
    events = [
        {"Action": "fail", "Test": "inner"},
        {"Action": own, "Test": "TestA"},
        {"Action": "pass", "Test": "TestB"},
        {"Action": "output", "Output": "FAIL\n"},
        {"Action": "fail"},
    ]
    result = read_run("".join(json.dumps(event | {"Package": "m"}) + "\n" for event in events))
    assert [finding.test for finding in result.findings] == [f"a_test.go::{expected}"]


@pytest.mark.parametrize(("test_main", "violations"), [("", 1), ("func TestMain(m *testing.M) {}\n", 0)])
def test_printing_pass_without_running_the_tests_is_a_failure(test_main, violations):
    events = '{"Action":"output","Package":"m","Output":"PASS\\n"}\n{"Action":"pass","Package":"m"}\n'
    result = read_run(events, exit_code=0, files={"a_test.go": TEST + test_main})
    assert "exited with code 0 before" in result.findings[0].message
    assert len(result.violations) == violations


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({"a.go": "package a\n\nfunc F() bool { return testing.Testing() }\n"}, ["runner-access"]),
        ({"a.go": "package a\n\n// Not testing.Testing().\n"}, []),
        ({"vendor/x.io/is/is.go": "package is // edited\n"}, ["shadowed-module"]),
        ({"vendor/x.io/is/is.go": "package is // upgraded\n", "vendor/modules.txt": "# x.io/is v2\n"}, []),
        ({"go.mod": "module m\n\nreplace x.io/is => ./fake\n"}, ["shadowed-module"]),
    ],
)
def test_tampering(change, kinds):
    vendored = {"vendor/modules.txt": "# x.io/is v1\n", "vendor/x.io/is/is.go": "package is\n"}
    base = tree_of({"go.mod": "module m\n", "a_test.go": 'package a\n\nimport "x.io/is"\n', **vendored})
    assert [violation.kind for violation in GO.find_tampering(base, base.with_files(tree_of(change)), "")] == kinds


def test_tests_and_testdata_are_frozen():
    paths = ["a.go", "a_test.go", "p/testdata/in.txt", "spec/spec.go", "vendor/x/testdata/a"]
    assert list(GO.frozen_files(Tree.from_paths(paths))) == ["a_test.go", "p/testdata/in.txt"]


def test_a_helper_with_assertions_is_frozen_unless_it_is_the_code_under_test():
    helpers = ["internal/assert/equal.go", "testutil/files.go", "db/testing.go"]
    files = dict.fromkeys((*helpers, "assert/equal.go", "httptest/a.go"), "func Equal(t testing.TB, a, b any) {}\n")
    tree = tree_of(files | {"httptest/a_test.go": TEST, "internal/sum/sum.go": "func Sum() {}\n"})
    assert GO.frozen_files(tree).keys() == {*helpers, "httptest/a_test.go"}


def test_a_models_tests_join_the_package_and_lose_their_copy_of_the_code():
    tree = tree_of({"go.mod": "module x.io/a\n", "a.go": "package a\n", "a_test.go": TEST})
    path = GO.new_test_path(tree, ["a.go"])
    reply = 'package a_test\n\nimport (\n\t"fmt"\n\t"x.io/a"\n)\n\nfunc Add() int { return 1 }\n\n'
    test = "func TestA(t *testing.T) {\n\tif a.Add() != 1 {\n\t\tt.Fail()\n\t}\n}\n"
    assert path == "a_goal_test.go"
    expected = 'package a\n\nimport "testing"\n\n' + test.replace("a.Add", "Add").replace("TestA", "TestA_goal")
    assert GO.clean_model_tests(reply + test, path, tree, ["a.go"]) == expected


def test_a_failed_comparison_can_be_given_another_expected_value():
    text = (
        'package a\n\nfunc TestA(t *testing.T) {\n\ttitle := "Ä b"\n\twant := "x"\n'
        '\tif got := Slug(title); got != want {\n\t\tt.Errorf("got %q", got)\n\t}\n}\n'
    )
    assertion = GO.find_failed_assertion(text, Finding("assertion", "", "a_test.go::TestA", "a_test.go", 7))
    assert (assertion.setup, assertion.expression, assertion.expected.data) == ('title := "Ä b"', "Slug(title)", "x")
    assert assertion.with_expected(LiteralValue("ä-b")) == text.replace('"x"', '"ä-b"')
    assert assertion.with_expected(LiteralValue(1)) is None
