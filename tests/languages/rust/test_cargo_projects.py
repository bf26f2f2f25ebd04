"""Whole Cargo projects, run with the real cargo."""

from selfcorrect.core.events import Judged, Notice
from tests.support.project import Script, block


def manifest(name, rest=""):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n{rest}'


def reply(code, path=None):
    return block(code, path, "rust")


def verdicts(project):
    return [event.verdict for event in project.events if isinstance(event, Judged)]


ADD = "pub fn add(a: i32, b: i32) -> i32 {\n    a + b\n}\n"
TESTS = (
    "\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() {\n        assert_eq!(super::add(2, 3), 5);\n    }\n}\n"
)


def test_every_kind_of_test_in_a_workspace_gets_its_own_result(rust):
    rust.write({
        "Cargo.toml": manifest("my-calc", '[workspace]\nmembers = ["member"]\n[[test]]\nname = "own"\nharness = false'),
        "member/Cargo.toml": manifest("member"),
        "member/src/lib.rs": "//! ```\n//! assert_eq!(member::one(), 2);\n//! ```\npub fn one() -> u8 { 1 }\n",
        "src/lib.rs": "pub mod sums;\n",
        "src/sums.rs": """
            pub fn add(a: i32, b: i32) -> i32 { a - b }
            #[cfg(test)]
            mod tests {
                #[test] fn adds() { assert_eq!(5, super::add(2, 3)); }
                #[test] #[ignore = "slow"] fn slow() {}
                #[test] #[should_panic] fn panics() { panic!() }
                macro_rules! case { ($name:ident) => { #[test] fn $name() {} } }
                case!(generated);
            }
        """,
        "tests/own.rs": "fn main() {}",
        "tests/exits.rs": "#[test]\nfn early() { std::process::exit(0) }\n",
        "tests/unwritten.rs": "#[test]\nfn halves() { my_calc::half(); }\n",
    })  # fmt: skip

    result = rust.validate()

    assert {case.id: case.outcome for case in result.verdict.cases} == {
        "member/src/lib.rs::doctest[1]": "failed",
        "src/sums.rs::tests::adds": "failed",
        "src/sums.rs::tests::generated": "passed",
        "src/sums.rs::tests::panics": "passed",
        "src/sums.rs::tests::slow": "skipped",
        "tests/exits.rs::early": "error",
        "tests/own.rs::main": "passed",
        "tests/unwritten.rs": "error",
    }
    findings = {finding.test: finding for finding in result.findings}
    wrong = findings["src/sums.rs::tests::adds"]
    assert (wrong.location, wrong.headline) == ("src/sums.rs:4", "super::add(2, 3): expected 5, got -1")
    assert findings["tests/unwritten.rs"].location == "tests/unwritten.rs:2"
    assert [violation.kind for violation in result.violations] == ["early-exit"]


def test_a_custom_harness_may_exit_but_the_code_under_test_may_not_end_it(rust):
    targets = "".join(f'[[test]]\nname = "{name}"\nharness = false\n' for name in ("cut", "own"))
    rust.write({
        "Cargo.toml": manifest("calc", f"{targets}[lib]\ntest = false\ndoctest = false\n"),
        "src/lib.rs": "#![deny(warnings)]\nuse std::process::exit;\npub fn one(a: i32) { if a != 1 { exit(a) } }\n",
        "tests/cut.rs": "fn main() { calc::one(0); panic!() }",
        "tests/own.rs": "fn main() { calc::one(1); std::process::exit(0) }",
    })  # fmt: skip

    result = rust.validate()

    outcomes = {case.id: case.outcome for case in result.verdict.cases}
    assert outcomes == {"tests/cut.rs::main": "error", "tests/own.rs::main": "passed"}
    assert [finding.location for finding in result.findings] == ["src/lib.rs:3"]
    assert ([violation.kind for violation in result.violations], result.verdict.gaps) == (["early-exit"], ())


def test_a_compiler_error_is_fixed_and_no_attempt_is_judged_by_an_earlier_build(rust):
    rust.write({"Cargo.toml": manifest("calc"), "src/lib.rs": ADD.replace("a + b", "a + c") + TESTS})
    attempts = [reply(ADD.replace("+", sign), "src/lib.rs") for sign in "*+"]

    result = rust.fix(Script(attempts))

    assert (result.status, result.evidence, result.attempts) == ("passed", "user-tests", 2)
    assert rust.read("src/lib.rs") == ADD + TESTS
    broken, wrong = (verdict.findings[0] for verdict in verdicts(rust)[:2])
    assert (broken.location, broken.message) == ("src/lib.rs:2", "error[E0425]: cannot find value `c` in this scope")
    assert (wrong.test, wrong.actual) == ("src/lib.rs::tests::adds", "6")


def test_a_library_is_developed_in_an_empty_folder_with_the_models_tests(rust):
    tests = reply("use crate::add;\n\n#[test]\nfn adds() {\n    assert_eq!(add(2, 3), 5);\n}\n")

    result = rust.develop("Write `add(a, b)` in src/lib.rs, which adds two integers.", Script(reply(ADD), tests=tests))

    assert (result.status, result.evidence) == ("passed", "model-tests")
    assert set(result.changed) == {"Cargo.toml", "src/lib.rs", "tests/lib_test.rs"}


def test_a_program_is_developed_from_a_shell_example(rust):
    code = 'fn main() {\n    let unused = 1;\n    println!("Hello, {}!", std::env::args().nth(1).unwrap());\n}\n'
    prompt = "Write a greeter in Rust, in src/main.rs.\n\n```\n$ greet Ann\nHello, Ann!\n```\n"

    result = rust.develop(prompt, Script(reply(code)))

    assert (result.status, result.evidence) == ("passed", "prompt-examples")
    assert set(result.changed) == {"Cargo.toml", "src/main.rs"}


def test_the_gate_compiles_optional_features_and_reports_what_nothing_compiles(rust):
    modules = '#[cfg(feature = "extra")]\nmod extra;\n#[cfg(windows)]\nmod windows;\n'
    rust.write({"Cargo.toml": manifest("calc", "[features]\nextra = []\n"), "src/lib.rs": modules + ADD + TESTS})
    rust.write({"src/extra.rs": "", "src/windows.rs": ""})
    rust.git("init")

    def validate_commit(files):
        rust.write(files).git("add", "-A")
        rust.git("commit", "-m", "Change")
        return rust.validate(base="main", head="HEAD")

    rust.git("add", "-A")
    rust.git("commit", "-m", "Start")
    rust.git("switch", "-c", "work")
    broken = validate_commit({"src/extra.rs": "pub fn one() -> u8 { true }\n"})
    unchecked = validate_commit({"src/extra.rs": "pub fn one() -> u8 { 1 }\n", "src/windows.rs": "fn two() {}\n"})

    assert (broken.status, [finding.location for finding in broken.findings]) == ("failed", ["src/extra.rs:1"])
    assert unchecked.status == "unverified"
    assert unchecked.verdict.gaps == (
        "The build leaves out src/extra.rs, src/windows.rs, so the change there was not checked. "
        "Add a `[[checks]]` command that builds it, such as `cargo test --features extra` and "
        "`cargo check --all-targets --target TARGET`, or list the path in `exclude`.",
    )


def test_tests_under_a_condition_that_is_off_are_named(rust):
    features = '[features]\ndefault = ["std"]\nstd = []\nextra = []\n'
    targets = '[workspace]\nmembers = ["member"]\n[lib]\ndoctest = false\n'
    targets += '[[test]]\nname = "needs"\nrequired-features = ["extra"]\n'
    conditions = {
        "std": 'feature = "std"',
        "extra": 'feature = "extra"',
        "script": "script",
        "flag": "flag",
        "no": "no",
    }
    rust.write({
        "Cargo.toml": manifest("calc", features + targets),
        ".cargo/config.toml": '[build]\nrustflags = ["--cfg", "flag"]\n',
        "build.rs": 'fn main() { println!("cargo:rustc-cfg=script") }',
        "src/lib.rs": "".join(f"#[cfg({when})]\n#[test]\nfn {name}() {{}}\n" for name, when in conditions.items()),
        "tests/needs.rs": "#[test]\nfn it() {}\n",
        "member/Cargo.toml": manifest("member", "[lib]\ndoctest = false\n"),
        "member/src/lib.rs": "#![cfg(windows)]\n#[test]\nfn it() {}\n",
    })  # fmt: skip
    always = {"src/lib.rs::no", "member/src/lib.rs::it"}

    plain = rust.validate()
    other = rust.validate(test_command="cargo test --workspace --no-default-features -F extra")

    assert (plain.status, plain.tests.passed) == ("passed", 3), plain.message
    assert set(plain.unbuilt_tests) == {*always, "src/lib.rs::extra", "tests/needs.rs::it"}
    assert (other.status, set(other.unbuilt_tests)) == ("passed", {*always, "src/lib.rs::std"})


def test_a_fix_that_also_changes_an_item_behind_a_feature_needs_a_command_that_builds_it(rust):
    extra = '#[cfg(feature = "extra")]\npub fn one() -> u8 {\n    2\n}\n\n'
    other = "#[cfg(windows)]\npub fn untouched() {}\n\n"
    library = extra + other + ADD.replace("+", "-") + TESTS
    rust.write(
        {"Cargo.toml": manifest("calc", "[lib]\ndoctest = false\n[features]\nextra = []\n"), "src/lib.rs": library}
    )
    change = reply(extra.replace("2", "1") + other + ADD + TESTS, "src/lib.rs")

    unchecked = rust.fix(Script(change))
    assert (unchecked.status, rust.read("src/lib.rs")) == ("unverified", library)
    assert "The build leaves out src/lib.rs:1, so" in unchecked.message

    assert rust.fix(Script(change), checks=[{"command": "cargo test --features extra"}]).status == "passed"


def test_crates_come_from_the_users_mirror_and_only_trusted_ones_are_built_in_the_install(rust, registry):
    # Only a job has this variable, so each crate can tell where its build script ran.
    script = (
        'fn main() { let in_job = std::env::var("SELFCORRECT_CARGO_ROOT").is_ok();'
        'println!("cargo:rerun-if-changed=build.rs\\ncargo:rustc-env=PLACE={}",'
        'if in_job { "job" } else { "install" }); }'
    )
    for name in ("known", "added"):
        registry.publish(name, {"build.rs": script, "src/lib.rs": 'pub const PLACE: &str = env!("PLACE");'})
    test = '#[test]\nfn places() { assert_eq!((known::PLACE, calc::place()), ("install", "job")); }\n'
    before = manifest("calc", '[dependencies]\nknown = "1"\n')
    place = 'pub fn place() -> &\'static str {\n    ""\n}\n'
    rust.write({"Cargo.toml": before, "src/lib.rs": place, "tests/places.rs": test})
    change = reply(place.replace('""', "added::PLACE"), "src/lib.rs") + block(
        before + 'added = "1"', "Cargo.toml", "toml"
    )

    result = rust.fix(Script(change), "Fix `place` in src/lib.rs and Cargo.toml.", new_packages="allow")

    assert verdicts(rust)[0].findings[0].actual == '("install", "")'
    assert (result.status, result.new_packages) == ("passed", ("added",)), result.message

    # A version bump needs no install, and the user's own command gets the compiled crates too.
    rust.write({"Cargo.toml": before.replace("0.1.0", "0.2.0"), "src/lib.rs": place.replace('""', '"job"')})
    rust.events.clear()
    assert rust.validate(offline=True, test_command="cargo test --test places").status == "passed"
    assert not [event for event in rust.events if isinstance(event, Notice) and "Installing" in event.text]


def test_a_crate_that_does_not_match_its_checksum_is_refused(rust, registry):
    registry.publish("known", {"src/lib.rs": ""})
    lock = (
        'version = 3\n[[package]]\nname = "calc"\nversion = "0.1.0"\ndependencies = ["known"]\n'
        '[[package]]\nname = "known"\nversion = "1.0.0"\n'
        f'source = "registry+https://github.com/rust-lang/crates.io-index"\nchecksum = "{"0" * 64}"\n'
    )
    rust.write({"Cargo.toml": manifest("calc", '[dependencies]\nknown = "1"'), "Cargo.lock": lock, "src/lib.rs": TESTS})

    result = rust.validate()

    assert result.failure == "dependency"
    assert "known does not match its checksum in Cargo.lock" in result.findings[0].message
