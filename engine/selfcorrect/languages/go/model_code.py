"""Fits a model's Go code and tests to the package that they go into."""

import posixpath
import re
from collections.abc import Collection, Iterator

from selfcorrect.core.tree import Tree
from selfcorrect.languages.go import imports, modules
from selfcorrect.languages.treesitter import Definition, TreeSitterLanguage, remove_definitions
from selfcorrect.languages.treesitter_nodes import child_field, node_text

_TEST_SUPPORT = re.compile(r"Test|Example|Mock|Fake|Stub|Spy")


def fit_to_package(go: TreeSitterLanguage, code: str, path: str, tree: Tree) -> str:
    """Return code for a source file with the right package clause, and without tests and a demo's `main`."""
    before = tree.text(path)
    if modules.is_never_built(before or code):
        return code
    package = modules.package_beside(tree, path) or modules.package_name(before) or modules.package_name(code)
    definitions = go.definitions(code)
    has_main = any(definition.name == "main" for definition in definitions)
    if not modules.package_beside(tree, path) and has_main and path.endswith("main.go"):
        package = "main"
    package = package or ("main" if has_main else _default_package(path))
    unwanted = {test.name for test in go.tests(code)} | ({"main"} if package != "main" else set())
    unwanted -= {definition.name for definition in go.definitions(before)}
    code = remove_definitions(code, [definition for definition in definitions if definition.name in unwanted])
    if modules.package_name(code) or not code.strip() or modules.package_name(before):
        return _rename_package(go, code, package)
    return f"package {package}\n\n{code}"


def fit_tests_to_package(go: TreeSitterLanguage, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str:
    """Return a model's tests as a file of the package under test, without a copy of the code that they are for.

    A file that is valid there, or as the package's external test, stays as it is written.
    """
    is_program = any(posixpath.basename(subject) == "main.go" for subject in subjects)
    written = modules.package_name(code).removesuffix("_test")
    package = modules.package_beside(tree, path) or ("main" if is_program else written or _default_package(path))
    folder, outline = posixpath.dirname(path), go.outline(code)
    beside = [tree.text(other) for other in modules.files_by_folder(tree).get(folder, ()) if other != path]
    if _is_valid_test_file(go, code, folder, package, tree, beside):
        return code
    own_names = {package, written, *(posixpath.basename(subject).removesuffix(".go") for subject in subjects)}
    requirements = tree.text(posixpath.join(modules.module_of(tree, path), modules.GO_MOD))
    required = tuple(line.split()[0] for line in modules.read_directive(requirements, "require"))
    header, body = list[str](), "".join(outline.lines)
    for statement in outline.statements:  # a reply of several blocks repeats its header
        if statement.kind in ("docstring", "import"):
            body = body.replace(outline.text(statement), "", 1)
    for each in go.imports(code):
        is_foreign = each.target in imports.STANDARD_PACKAGES.values() or each.target.startswith(required)
        imported = modules.folder_of_import(tree, each.target)
        if imported == folder or (imported is None and each.name in own_names and not is_foreign):
            body = re.sub(rf"(?<![\w.]){re.escape(each.name)}\.(?=[A-Z])", "", body) if each.name else body
        else:
            header.append(f"{each.source}\n")

    taken = {"main", *(definition.name for text in beside for definition in go.definitions(text))}
    for name in {test.name for test in go.tests(body)} & taken - {"TestMain"}:
        body = body.replace(f"func {name}(", f"func {name}_goal(")
    copies = _find_copies(go, body, taken)
    return f"package {package}\n\n{''.join(header)}\n{remove_definitions(body, copies).lstrip()}"


def _is_valid_test_file(
    go: TreeSitterLanguage, code: str, folder: str, package: str, tree: Tree, beside: list[str]
) -> bool:
    written, kinds = modules.package_name(code), [statement.kind for statement in go.outline(code).statements]
    headers = [kind for kind in kinds if kind in ("docstring", "import")]
    if kinds[: len(headers)] != headers or headers.count("docstring") != 1:
        return False
    targets = {each.name: modules.folder_of_import(tree, each.target) for each in go.imports(code)}
    if written == f"{package}_test" and package != "main":
        has_right_imports = folder in targets.values()
    else:
        has_right_imports = (
            written == package and folder not in targets.values() and targets.get(package, "") is not None
        )
    in_package = (text for text in beside if modules.package_name(text) == written)
    taken = {"main", *(definition.name for text in in_package for definition in go.definitions(text))}
    taken |= {test.name for text in beside for test in go.tests(text)}  # a test's id has no package
    return has_right_imports and not any(_find_copies(go, code, taken))


def _find_copies(go: TreeSitterLanguage, code: str, taken: set[str]) -> Iterator[Definition]:
    """Yield the definitions whose names are taken, and the exported ones that do not serve the tests."""
    for definition in go.definitions(code):
        name, parameters = definition.name, node_text(child_field(definition.node, "parameters"))
        is_exported = name[0].isupper() and not _TEST_SUPPORT.match(name) and "testing." not in parameters
        if is_exported or (name in taken and name != "init"):
            yield definition


def with_needed_imports(code: str, path: str, tree: Tree) -> str:
    """Return a file with just the imports that it uses."""
    missing = imports.find_missing_imports(tree.with_text(path, code), path)
    return imports.tidy_imports(re.sub(r"(?m)^package .*\n+", lambda clause: clause[0] + missing, code, count=1), "")


def _rename_package(go: TreeSitterLanguage, code: str, package: str) -> str:
    clause = next((node for node in go.parse(code).named_children if node.type == "package_clause"), None)
    return re.sub(rf"(?m)^{re.escape(node_text(clause))}\b", f"package {package}", code, count=1) if clause else code


def _default_package(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return re.sub(r"\W", "", posixpath.basename(folder) or re.sub(r"(?:_test)?\.go$", "", name)).lower()
