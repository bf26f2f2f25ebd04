"""Which commands build conditional Go and Rust code, and which edits to the rest are gaps."""

from types import SimpleNamespace

import pytest

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import UnbuiltCode
from selfcorrect.execution.shell import commands_within, find_invocations
from selfcorrect.languages.go import unbuilt_code as go
from selfcorrect.languages.rust import unbuilt_code as rust
from selfcorrect.validator.checks.command_text import expand_as_script
from selfcorrect.validator.gaps import unbuilt_code as gaps
from selfcorrect_sandboxes import File

MANIFEST = '[package]\nname = "calc"\nversion = "0.1.0"\n[features]\na = []\nb = []\n'


def make_tree(files):
    return Tree({path: File(text.encode()) for path, text in files.items()})


@pytest.mark.parametrize(
    ("commands", "calls"),
    [
        (["cd a && go test ."], [("", "go test .")]),
        (["cd b && go test ./...", "go vet ./..."], []),
        (["cd b", "cd a/x; go test"], [("x", "go test")]),
        (["(cd b && go vet); go -C a test"], [("", "go test")]),
        (["sh -c 'cd a && go test -run \"A|B\" -tags x'"], [("", "go test -run A|B -tags x")]),
        (["cargo test --manifest-path a/Cargo.toml"], [("", "cargo test")]),
        (['T=x; F="-race -v"; cd a; go test -tags "$T" $F ${P:-.}'], [("", "go test -tags x -race -v .")]),
        (["T=x", "cd a; go test -tags $T"], [("", "go test -tags $T")]),
        (["for d in a b; do (cd $d && go test); done"], [("", "go test")]),
        (["make both"], [("", "go test")]),
        (["make -C a own"], [("", "go build")]),
        (["sh ci/run.sh"], [("", "go vet")]),
    ],
)
def test_a_command_counts_only_in_the_folder_where_it_runs(commands, calls):
    tree = make_tree({
        "Makefile": "both:\n\tcd b && go vet\n\tcd a && go test\n",
        "a/Makefile": "own:\n\tgo build\n",
        "ci/run.sh": 'cd "$(dirname "$0")/.."\npushd b\ngo test\npopd\ncd a\ngo vet\n',
    })  # fmt: skip
    text = commands_within(expand_as_script(commands, tree), "a")
    assert [(call.folder, " ".join(call.words)) for call in find_invocations(text, ("go", "cargo"))] == calls


@pytest.mark.parametrize(
    ("command", "builds"),
    [
        ("go build -o ./bin/tool ./cmd/tool", [(("./cmd/tool",), False)]),
        ("cd a && go test -tags integration .", [(("./a",), True)]),
        ("go vet app/a/...", [(("./a/...",), True)]),
        ("go run ./cmd/tool ./a", [(("./cmd/tool",), False)]),
        ("go install example.com/tool@latest; cd other && go test ./...", []),
    ],
)
def test_the_packages_of_a_go_command(command, builds):
    tree = make_tree({"go.mod": "module app\n", "other/go.mod": "module other\n"})
    assert [(each.packages, each.compiles_tests) for each in go._find_builds(tree, command)] == builds


@pytest.mark.parametrize(
    ("command", "selection", "is_built"),
    [
        ("cargo test -Fa", "--features=a", True),
        ("cargo hack test --each-feature", "--no-default-features --features=b", True),
        ("cargo hack test --each-feature", "--no-default-features --features=a,b", False),
        ("cargo hack test --each-feature --skip b", "--all-features", False),
        ("cargo hack test --feature-powerset", "--no-default-features --features=a,b", True),
        ("cargo test-all-features", "--workspace --all-features", True),
    ],
)
def test_the_features_of_a_cargo_command(command, selection, is_built):
    tree = make_tree({"Cargo.toml": MANIFEST, "src/lib.rs": '#[cfg(all(feature = "a", feature = "b"))]\nfn f() {}\n'})
    requests = rust._find_requests(tree, command, rust._conditional_parts(tree))
    assert (selection in [" ".join(each.selection) for each in requests if each.runs_tests]) == is_built


def unbuilt_in_rust(tree):
    """Return the unbuilt code under a `test_command` that cargo rejects, where the default build has only `unix`."""

    def describe(job):
        accepted = {"cfg-0": b"unix", "features-0": b"calc v0.1.0 (/work)|\n"}
        return SimpleNamespace(artifacts={} if "$FEATURES" in job.command[-1] else accepted)

    return rust.find_unbuilt_code(tree, SimpleNamespace(run=describe), "cargo test --features $FEATURES")


def is_gap(before, after, old, new):
    written = any(gaps._is_written(code, before, after) for code in new)
    return written or any(gaps._is_removed(code, before, after) for code in old)


OFF = '/// Text.\n/// ```\n/// f(1);\n/// ```\n#[inline]\n#[cfg(windows)]\nfn f() { g("a b", (1,)); }\nstruct S;\n'


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("struct S;", '#[cfg(any(windows, doc))]\npub fn g() -> i32 { "x" }', True),
        ("struct S;", "#[cfg(doctest)]\nstruct Readme;", False),
        ("struct S;", '#[cfg_attr(feature = "a", derive(Serialise))]\nstruct S;', True),
        ("struct S;", '#[cfg_attr(feature = "a", allow(unused), doc = "a, b")]\nstruct S;', False),
        ("struct S;", "#[cfg_attr(docsrs, feature(doc_cfg))]\nstruct S;", False),
        ("struct S;", "#[cfg_attr(unix, derive(Debug))]\nstruct S;", False),
        ("#[inline]", "#[inlin]", True),
        ("#[inline]\n", "", True),
        ("#[cfg(windows)]\n", "", False),
        ('"a b"', '"ab"', True),
        ("(1,)", "(1)", True),
        ("f(1);", "f(2);", True),
        ("Text.", "Other text.", False),
        ('{ g("a b", (1,)); }', '{\n    // Why.\n    g(\n        "a b",\n        (1,),\n    );\n}', False),
    ],
)
def test_which_rust_edits_are_gaps(old, new, expected):
    before, after = (make_tree({"Cargo.toml": MANIFEST, "src/lib.rs": text}) for text in (OFF, OFF.replace(old, new)))
    assert is_gap(before, after, unbuilt_in_rust(before), unbuilt_in_rust(after)) == expected


def test_a_doctest_runs_in_code_that_only_rustdoc_reads():
    tree = make_tree({"Cargo.toml": MANIFEST, "src/lib.rs": OFF + OFF.replace("windows", "any(windows, doc)")})
    assert [len(code.tests) for code in unbuilt_in_rust(tree)] == [1, 0]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("// Text.", "// Other.\n// Text.", False),
        ('{ g("a b"); return x }', '{\n\tg(\n\t\t"a b",\n\t) // Why.\n\treturn x\n}', False),
        ("return x", "return\nx", True),
        ('"a b"', '"ab"', True),
        ("go:noinline", "go:nosplit", True),
        ("a.h", "b.h", True),
    ],
)
def test_which_go_edits_are_gaps(old, new, expected):
    text = 'package a\n\n// #include <a.h>\nimport "C"\n\n// Text.\n//go:noinline\nfunc f() { g("a b"); return x }\n'
    before, after = (make_tree({"x_windows.go": each}) for each in (text, text.replace(old, new)))
    code = [UnbuiltCode("x_windows.go")]
    assert is_gap(before, after, code, code) == expected
