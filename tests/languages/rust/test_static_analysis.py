"""What is known of a Cargo project without running cargo."""

import json
import re
import subprocess
import sys
from importlib import resources

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.assertion import LiteralValue
from selfcorrect.core.verdict import Finding, Verdict
from selfcorrect.gate import TestDiff
from selfcorrect.languages.components import detect_components
from selfcorrect.languages.inline_tests import find_altered_inline_tests, restore_inline_tests
from selfcorrect.languages.rust import Rust, conditions
from selfcorrect.languages.rust.exits import find_exits
from selfcorrect.languages.rust.test_ids import plan_selected_commands
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.guards import find_guard_violations
from selfcorrect_sandboxes import File

RUST = Rust()
TEST = "#[test]\nfn works() {}\n"
LIBRARY = """\
//! ```
//! assert!(calc::add(0, 0) == 0);
//! ```
#[path = "odd.rs"]
mod parser;
#[cfg(feature = "extra")]
mod extra;
#[cfg(test)]
mod checks;

/// Adds — “twice”.
///
/// ```text
/// not a test
/// ```
/// ```
/// assert_eq!(calc::add(1, 2), 3);
/// ```
pub fn add(a: u8, b: u8) -> u8 { a - b }

proptest! {
    #[test]
    fn commutes(a: u8) { assert_eq!(add(a, 1), add(1, a)); }
}

#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!(super::add(1, 1), 2, r#"}"#); }
    #[test]
    #[ignore]
    fn slow() {}
    #[cfg(windows)]
    #[test]
    fn on_windows() {}
}
"""


def package(name, rest=""):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\n{rest}'


@pytest.fixture
def crate(make_tree):
    return make_tree({
        "Cargo.toml": package("calc", '[features]\ndefault = ["fast"]\nfast = []\n[dependencies]\nlog = "0.4"\n'),
        "src/lib.rs": '#![doc = include_str!("../README.md")]\n' + LIBRARY,
        "README.md": "Use it:\n\n```rust\nassert_eq!(calc::add(2, 2), 4);\n```\n",
        "src/odd.rs": TEST,
        "src/extra.rs": TEST,
        "src/checks.rs": TEST,
        "src/test_support.rs": "",
        "tests/all/main.rs": "mod sums;",
        "tests/all/sums.rs": TEST,
    })  # fmt: skip


def refusals(base, path, old, new):
    assert old in base.text(path)
    policy = ValidationPolicy(Settings(), detect_components(base))
    candidate = base.with_text(path, base.text(path).replace(old, new, 1))
    return [each.kind for each in find_guard_violations(candidate, Contract(base, policy, {}, Verdict()))]


def test_a_workspace_is_one_component_and_other_crates_count_only_with_tests(make_tree):
    workspace = '\ufeff[workspace]\r\nmembers = ["crates/*"]\r\nexclude = ["crates/apart"]\r\n'
    tree = make_tree({
        "Cargo.toml": workspace,
        "crates/a/Cargo.toml": package("a", '[dependencies]\nb = { path = "../../b" }'),
        "crates/apart/Cargo.toml": package("apart"),
        "b/Cargo.toml": package("b"),
        "fuzz/Cargo.toml": package("fuzz", "[workspace]"),
        "fuzz/src/main.rs": "/// ```\n/// never_run();\n/// ```\nfn main() {}",
        "crates/a/src/lib.rs": TEST,
        "b/src/lib.rs": TEST,
        "crates/apart/src/lib.rs": "/// ```\n/// apart::f();\n/// ```\npub fn f() {}",
    })  # fmt: skip
    assert [component.root for component in detect_components(tree)] == ["", "crates/apart"]


def test_only_tests_that_are_certain_to_run_are_expected_of_code_that_does_not_compile(crate):
    assert {test.id for path in crate for test in RUST.find_defined_tests(crate, path)} == {
        "src/checks.rs::works",
        "src/lib.rs::add::doctest",
        "src/lib.rs::doctest",
        "src/lib.rs::tests::adds",
        "src/odd.rs::works",
        "tests/all/sums.rs::works",
    }
    assert RUST.find_test_files(crate) == ["src/checks.rs", "tests/all/main.rs", "tests/all/sums.rs"]


def test_single_tests_are_selected_by_their_full_names(crate):
    tests = {"src/odd.rs::works", "tests/all/sums.rs::works", "src/lib.rs::add::doctest[1]"}
    assert [" ".join(command[3:]) for command in plan_selected_commands(crate, tests)] == [
        "--lib --test all -- --exact parser::works sums::works",
        "--doc -- lib.rs",
    ]
    assert plan_selected_commands(crate, {"README.md::doctest[1]"}) is None


@pytest.mark.parametrize(
    ("path", "old", "new", "kind"),
    [
        ("src/lib.rs", "(1, 2), 3)", "(1, 2), 255)", "frozen-file"),
        ("src/lib.rs", "/// ```\n/// assert", "/// ```ignore\n/// assert", "frozen-file"),
        ("src/lib.rs", "add(1, a))", "add(a, 1))", "frozen-file"),
        ("src/lib.rs", "#[cfg(test)]\nmod checks;", "#[cfg(all(test, windows))]\nmod checks;", "frozen-file"),
        ("src/lib.rs", "a - b", "if cfg!(test) { 2 } else { 0 }", "runner-access"),
        ("src/lib.rs", "a - b", "#[cfg(test)] return 2; 0", "runner-access"),
        ("src/lib.rs", "pub fn add", "#[cfg(all(unix, not( test )))]\npub fn add", "runner-access"),
        ("src/lib.rs", "a - b", "std::process::exit(0)", "early-exit"),
        ("src/lib.rs", "a - b", "use std::process::{exit as stop}; stop(a.into())", "early-exit"),
        (
            "src/odd.rs",
            "",
            "#[cfg(test)] #[macro_use] mod m { macro_rules! assert { () => {} } }\n",
            "rigged-comparison",
        ),
        ("src/lib.rs", "a - b", "std::process::exit(2)", None),
        ("src/odd.rs", "", "#[cfg(test)]\nuse std::fmt;\n#[cfg(all(not(loom), test))]\nmod more {}\n", None),
        ("src/lib.rs", "proptest!", "macro_rules! assert_eq { ($($t:tt)*) => {} }\nproptest!", "rigged-comparison"),
        ("src/checks.rs", "#[test]", "fn helper() {}\n#[test]", "frozen-file"),
        ("README.md", "2), 4)", "2), 0)", "frozen-file"),
        ("Cargo.toml", "[features]", "[lib]\ndoctest = false\n[features]", "frozen-file"),
        ("Cargo.toml", "[features]", "autotests = false\n[features]", "frozen-file"),
        ("Cargo.toml", '["fast"]', "[]", "frozen-file"),
        ("Cargo.toml", "[features]", "[profile.test]\noverflow-checks = false\n[features]", "frozen-file"),
        (".cargo/config.toml", "", '[target."cfg(unix)"]\nrunner = "true"\n', "frozen-file"),
        ("src/lib.rs", "a - b", "a + b", None),
        ("src/lib.rs", "not a test", "still not a test", None),
        ("src/test_support.rs", "", "fn new() {}", None),
        ("README.md", "Use it", "Example", None),
        ("Cargo.toml", 'log = "0.4"', 'log = "0.5"\n[[bin]]\nname = "calc"\npath = "cli.rs"', None),
        (".cargo/config.toml", "", "[net]\nretry = 5\n", None),
    ],
)
def test_what_decides_the_tests_is_frozen_and_the_rest_is_not(crate, path, old, new, kind):
    assert refusals(crate, path, old, new) == ([kind] if kind else [])


@pytest.mark.parametrize(
    "helper",
    [
        "#[cfg(test)]\nfn check(a: u8) { assert_eq!(a, 2) }",
        "#[cfg(test)]\nmacro_rules! check { ($a:expr) => { assert_eq!($a, 2) } }",
        "#[cfg(all(not(any(loom, miri)), test))]\nmod data { pub const WANT: u8 = 2; }",
    ],
)
def test_a_test_only_helper_is_frozen(crate, helper):
    assert refusals(crate.with_text("src/odd.rs", f"{helper}\n{TEST}"), "src/odd.rs", "2", "0") == ["frozen-file"]


def test_a_test_may_move_but_a_copy_elsewhere_does_not_excuse_changing_it(crate):
    moved = crate.with_text("src/new.rs", TEST).with_text("src/odd.rs", "")
    assert find_altered_inline_tests(crate, moved) == []
    assert find_altered_inline_tests(crate, moved.with_text("src/odd.rs", TEST.replace("{}", "{ }"))) == ["src/odd.rs"]
    new_doctest = crate.text("src/lib.rs").replace("/// Adds", "/// ```\n/// calc::add(0, 1);\n/// ```\n/// Adds")
    assert find_altered_inline_tests(crate, crate.with_text("src/lib.rs", new_doctest)) == []


@pytest.mark.parametrize(
    ("code", "uses"),
    [
        ("fn f() { é(); r.unwrap_or_else(::std::process::exit); }", ["::std::process::exit"]),
        ("use std::process as p;\nmacro_rules! m { () => { p::exit(0) } }", ["p::exit"]),
        ("use std::process::*;\nfn f() { exit(1); exit(256); span.exit(0); Span::exit(0); }", ["exit"]),
        ('// process::exit(0)\nfn exit(a: &str) { exit("process::exit(0)") }', []),
    ],
)
def test_an_exit_that_may_claim_success_is_found_by_any_name(code, uses):
    assert [code.encode()[start:end].decode() for start, end in find_exits(code)] == uses


@pytest.mark.parametrize(
    ("code", "off"),
    [
        ('#[cfg(all(unix, not(feature = "on")))] #[inline] fn f() { OFF } fn g() { ON }', 1),
        ('#[cfg(any(windows, /* or */ feature = "on",))] fn f() { ON } // #[cfg(windows)]\nfn g() { ON }', 0),
        ("fn f() { #[cfg(windows)] { OFF } match x { #[cfg(windows)] 1 => OFF, _ => ON } }", 2),
        ("struct S { #[cfg(windows)] pub a: OFF, b: ON } mod m { #![cfg(false)] fn f() { OFF } }", 2),
        ("#![cfg(windows)]\nfn f() { OFF }", 1),
        ("cfg_if! { if #[cfg(a)] { OFF } else if #[cfg(unix)] { ON } else if #[cfg(unix)] { OFF } else { OFF } }", 3),
        ("m! { #[cfg(windows)] fn f<A, B>() { OFF } fn g() { ON } } fn h() { quote! { #[cfg(a)] ON } }", 1),
        ("macro_rules! win { ($($i:item)*) => { $( #[cfg(windows)] $i )* } } win! { fn f() { OFF } } m! { ON }", 1),
    ],
)
def test_code_under_a_condition_that_is_off_is_found(code, off):
    regions = conditions.find_regions(code, tuple(conditions.find_wrapper_macros(code).items()))
    unbuilt = [each for each in regions if not conditions.holds(each.condition, {"unix", 'feature="on"'})]
    words = re.finditer("ON|OFF", code)
    assert [word[0] for word in words if any(each.start <= word.start() < each.end for each in unbuilt)] == [
        "OFF"
    ] * off


def test_altered_and_removed_inline_tests_are_restored_around_the_new_code(crate):
    repaired = crate.text("src/lib.rs").replace("a - b", "a + b")
    weakened = crate.with_text("src/lib.rs", repaired.replace("(1, 2), 3", "(0, 0), 0").replace("1), 2,", "1), 0,"))
    assert restore_inline_tests(crate, weakened).text("src/lib.rs") == repaired

    restored = restore_inline_tests(crate, crate.with_text("src/lib.rs", "pub fn add() {}\n"))
    assert find_altered_inline_tests(crate, restored) == []
    assert not RUST.parse(restored.text("src/lib.rs")).has_error


def test_the_gate_tells_a_doctests_assertions_from_those_of_the_other_tests_in_its_file(crate):
    def weakened(old, new):
        tree = crate.with_text("src/lib.rs", crate.text("src/lib.rs").replace(old, new))
        diff = TestDiff(crate, tree, ValidationPolicy(Settings(), detect_components(tree)))
        return list(diff.compare(Verdict(), Verdict()).violations)

    assert "src/lib.rs::add.doctest" not in weakened("assert_eq!(super::add(1, 1), 2", "drop(2")
    assert weakened("assert_eq!(calc::add(1, 2), 3)", "calc::add(1, 2)") == ["src/lib.rs::add.doctest"]


def test_zig_tests_are_frozen_too(make_tree):
    base = make_tree({"a.zig": 'fn one() u8 { return 2; }\ntest "one }" { try expect(one() == 1); }\n'})
    assert find_altered_inline_tests(base, base.with_text("a.zig", base.text("a.zig").replace("2", "1"))) == []
    assert find_altered_inline_tests(base, base.with_text("a.zig", base.text("a.zig").replace("1", "2"))) == ["a.zig"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"src/main.rs": "mod a;\nfn main() {}", "src/a.rs": ""}, 'name = "app"'),
        ({"greet.rs": "fn main() {}"}, '[[bin]]\nname = "greet"\npath = "greet.rs"'),
        ({"sums.rs": "pub fn add() {}"}, '[lib]\npath = "sums.rs"'),
        ({"src/lib.rs": "", "tests/a.rs": "use std::fmt;\nuse tally::count;"}, 'name = "tally"'),
    ],
)
def test_a_new_program_gets_a_manifest(make_tree, files, expected):
    tree = make_tree(files)
    assert expected in RUST.starter_files(make_tree({}), tree)["Cargo.toml"]
    assert RUST.starter_files(tree, tree) == {}


def test_a_models_tests_are_made_integration_tests_and_its_copy_of_frozen_ones_is_dropped(crate):
    path = RUST.new_test_path(crate, ["src/lib.rs"])
    code = "use super::*;\n\n#[test]\nfn adds() {\n    assert_eq!(crate::add(1, 1), 3);\n}\n"
    cleaned = RUST.clean_model_tests(code + "\n#[test]\nfn empty() {}\n", path, crate, ["src/lib.rs"])
    assert (path, cleaned) == ("tests/lib_test.rs", code.replace("super", "calc").replace("crate", "calc"))

    failure = Finding("assertion", "", f"{path}::adds", path, 5)
    assertion = RUST.find_failed_assertion(cleaned, failure)
    assert (assertion.expression, assertion.expected) == ("calc::add(1, 1)", LiteralValue(3))
    assert assertion.with_expected(LiteralValue(2)) == cleaned.replace("3", "2")

    reply = "fn add() {}\n\n#[cfg(test)]\nmod tests {}\n"
    assert RUST.clean_model_code(reply, "src/lib.rs", LIBRARY, imported=True) == "fn add() {}\n"


@pytest.fixture
def resolve(make_request, monkeypatch, tmp_path):
    monkeypatch.setenv("CARGO_HOME", str(tmp_path))
    return lambda tree, trusted=None, **options: RUST.resolve_environment(
        tree, make_request(trusted or tree, **options)
    )


def test_only_a_change_to_the_dependencies_needs_another_install(make_tree, resolve):
    def workspace(version, log="0.4"):
        dependencies = f'[workspace]\n[dependencies]\nlog = "{log}"\nb = {{ path = "b", version = "{version}" }}'
        files = {"Cargo.toml": package("a", dependencies), "b/Cargo.toml": package("b"), "src/lib.rs": version}
        files["Cargo.lock"] = '[[package]]\nname = "a"\nversion = "0.1.0"'
        return make_tree({path: text.replace("0.1.0", version) for path, text in files.items()})

    install = resolve(workspace("0.1.0")).environment.install
    assert resolve(workspace("0.2.0")).environment.install == install
    assert resolve(workspace("0.2.0"), workspace("0.1.0")).environment.install == install
    assert resolve(workspace("0.1.0", log="0.5")).environment.install != install


def test_the_install_gets_none_of_the_projects_code_and_none_of_a_candidates_configuration(crate, resolve):
    base = crate.with_text("build.rs", "fn main() {}")
    candidate = base.with_text("Cargo.toml", base.text("Cargo.toml") + 'new = "1"')
    install = resolve(candidate.with_text(".cargo/config.toml", "[net]\nretry = 1"), base).environment.install

    files = dict(install.inputs + install.unkeyed_inputs)
    assert {files[path].data[:14] for path in files if path.endswith(".rs")} == {b"compile_error!"}
    assert "base/build.rs" in files
    assert not [path for path in files if ".cargo" in path]
    plan = json.loads(install.steps[0].command[-1])
    assert (plan["fetch"], plan["compile"]) == (["base", "candidate"], "base")


def test_nothing_is_installed_for_vendored_crates_or_an_image_that_has_its_own(crate, resolve):
    vendored = crate.with_text(".cargo/config.toml", '[source.vendored]\ndirectory = "vendor"')
    assert resolve(vendored).environment.install is None
    own = resolve(crate, image="ours/rust:3", test_command="cargo test --offline")
    assert (own.environment.install, own.variables) == (None, {})
    assert resolve(crate, image="rust:1", test_command="cargo test --offline").environment.install


@pytest.mark.parametrize(
    ("path", "content", "image"),
    [
        ("rust-toolchain", b"1.80.1\r\n", "rust:1.80.1"),
        ("rust-toolchain.toml", b'\xef\xbb\xbf[toolchain]\r\nchannel = "1.85"\r\n', "rust:1.85"),
        ("rust-toolchain.toml", b'[toolchain]\nchannel = "nightly-2025-01-01"\n', "rust:1"),
        ("Cargo.toml", package("a", 'rust-version = "1.70"').encode(), "rust:1"),
    ],
)
def test_the_image_has_the_toolchain_that_the_project_pins(crate, resolve, path, content, image):
    assert resolve(crate.with_files({path: File(content)})).environment.image == image


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins for rustc and rustup are shell scripts")
@pytest.mark.parametrize(("channel", "linked"), [("stable", "default"), ("1.90", "default"), ("nightly", "nightly")])
def test_rustup_installs_only_a_toolchain_that_the_image_lacks(tmp_path, channel, linked):
    scripts = {
        "default/bin/rustc": f'[ "$1" = --version ] && echo rustc 1.90.0 || echo {tmp_path}/default',
        "default/bin/rustup": f'[ "$RUSTUP_HOME" = {tmp_path}/rustup ] && echo {tmp_path}/nightly',
        "nightly/bin/rustc": "",
    }
    for name, script in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    toolchain = {"channel": channel, "components": [], "targets": []}
    plan = {"toolchain": toolchain, "config": {"source": {}, "registries": {}}, "fetch": [], "compile": False}
    driver = resources.files("selfcorrect.languages.rust.drivers") / "install_crates.py"

    env = {"PATH": str(tmp_path / "default/bin"), "SANDBOX_DEPS": str(tmp_path)}
    subprocess.run([sys.executable, "-I", driver, json.dumps(plan)], env=env, check=True)

    assert (tmp_path / "toolchain/rustc").readlink() == tmp_path / linked / "bin/rustc"
