"""The sandbox environment of a Java project: its JDK, and a local Maven repository with all that its tests need.

Maven resolves many artifacts only when a plugin runs, so the install builds the user's own tree, without its tests.
A candidate's poms are never built while there is a network: see `download_only_pom`. The script `drivers/fetch.py`
does both. A Gradle build is planned in `gradle_install`.
"""

import copy
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import resources
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from selfcorrect.core.secrets import register_index_urls
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import (
    DefaultLimits,
    DependencyError,
    EnvironmentRequest,
    EnvironmentSpec,
    NewPackage,
    build_environment_spec,
    enforce_package_policy,
)
from selfcorrect.dependencies.install_errors import InstallErrorPatterns
from selfcorrect.languages.java import gradle_install, pom
from selfcorrect.languages.java.pom import POM, SUREFIRE, artifact_name, text_of
from selfcorrect.languages.java.sources import find_test_files, is_gradle_project, uses_default_pom
from selfcorrect.languages.java.user_settings import read_user_settings
from selfcorrect_sandboxes import DEPS, PYTHON, Environment, FailureCause, File, Install, InstallStep
from selfcorrect_sandboxes.protocol import GIB

RUN_PROGRAM = "run-java"
"""A command in every job, which compiles the project and runs the class in a source file."""

WRONG_JDK_ERROR = (
    r"(?:Source|Target) option \S+ is no longer supported|release version \S+ not supported"
    r"|invalid (?:source|target) release.*|Detected JDK .*|class file has wrong version.*"
    r"|Unsupported class file major version \d+|more recent version of the Java Runtime \(class file version [\d.]+\)"
    r"|(?:IllegalAccess|NoSuchField|NoSuchMethod|NoClassDefFound|ExceptionInInitializer)Error.*com.sun.tools.javac\S*"
    r"|Could not find artifact (?:com\.sun|jdk\.tools):\S+ at specified path"
)
"""Matches the errors that mean that a build needs another JDK."""

_JDKS = (21, 17, 11, 8, 25)  # in the order of preference
_CLASS_FILE_OFFSET = 44  # Java 21 writes class files of version 65
_LIMITS = DefaultLimits(timeout=180, memory=4 * GIB, disk=2 * GIB, processes=2048)
_WRONG_JDK = re.compile(r"^This JDK cannot build the project: (.*)", re.M)
_ARTIFACT = r"([\w.-]+:[\w.-]+)(?::[\w.-]+)+"
_ERRORS = InstallErrorPatterns(
    unreachable=r"(?:status code|Return code is): (?:40[137]|429|5\d\d)[^\n]{0,40}|PKIX path[^\n:]*|Connection refused"
    r"|Unknown host [\w.-]+|Name or service not known|Temporary failure in name resolution|Network is unreachable"
    r"|(?:[Cc]onnect(?:ion)?|Read) timed out|Connection reset|No route to host|(?<=[Tt]ransfer failed for )\S.{0,250}",
    packages={
        rf"(?:Could not find artifact|Failure to find) {_ARTIFACT}": "{} is not in the repository in that version",
        rf"{_ARTIFACT} was not found in": "{} is not in the repository in that version",
        rf"No versions available for {_ARTIFACT}": "no version of {} is in the range",
    },
    error_line=r"(?<=^\[FATAL\] )\S.*|(?<=^\[ERROR\] )(?!\[ERROR\]|Some problems|The build could|The project)\S.*",
)


@cache
def read_driver(name: str) -> File:
    """Return one of the files in `drivers/`."""
    return File(resources.files(__package__).joinpath("drivers", name).read_bytes())


def resolve_environment(project: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
    """Return the environment for the Java component at `request.root`.

    Raises:
        DependencyError: A pom cannot be read, or adds something that is not allowed.
    """
    own = project.subtree(request.root)
    is_prepared_image = bool(request.image and request.test_command)
    if is_gradle_project(own) and not is_prepared_image:
        return _gradle_environment(own, request)
    needs_maven = POM in own or (uses_default_pom(own) and not request.test_command)
    if is_prepared_image or not needs_maven:
        return EnvironmentSpec(_environment(request, _JDKS[0], ("java",)), limits=_LIMITS)
    poms = pom.read_build(project, request.root)
    install, new, notices = _plan_install(poms, request)
    jdk = next((jdk for jdk in _JDKS if jdk >= pom.java_release(poms)), max(_JDKS))

    def with_jdk(jdk: int, tried: frozenset[int]) -> EnvironmentSpec:
        def fallback(output: str) -> EnvironmentSpec | None:
            error = _WRONG_JDK.search(output)
            suitable = find_suitable_jdks(error[1], jdk) if error else ()
            return next((with_jdk(other, tried | {jdk}) for other in suitable if other not in tried), None)

        environment = replace(_environment(request, jdk, ("java", "mvn")), install=install)
        spec = replace(build_environment_spec(environment, new, notices), limits=_LIMITS)
        return replace(spec, fallback=fallback) if _can_choose_jdk(request) else spec

    return with_jdk(jdk, frozenset())


def find_suitable_jdks(error: str, current: int) -> list[int]:
    """Return the JDKs that may build a project, the best first, given the error that the JDK `current` ended with."""
    others = [jdk for jdk in _JDKS if jdk != current]
    if allowed := re.search(r"allowed (?:range|versions?) (\S+)", error):
        return [jdk for jdk in others if _is_in_range(jdk, allowed[1].rstrip("."))]
    if preview := re.search(r"release:? (\d+) with --enable-preview", error):
        return [jdk for jdk in others if jdk == int(preview[1])]
    if removed := re.search(r"option (?:1\.)?(\d+) is no longer supported", error):
        return [jdk for jdk in others if jdk <= {7: 17, 6: 11}.get(int(removed[1]), 8)]
    if release := re.search(r"(?:release version|release:) (?:1\.)?(\d+)", error):
        wanted = int(release[1])
        return [jdk for jdk in others if jdk >= wanted and (wanted > current or jdk < current)]
    if class_file := re.search(r"class file (?:has wrong )?version (\d+)(?:\.\d+, should be (\d+))?", error):
        needed, readable = (int(version or 0) - _CLASS_FILE_OFFSET for version in class_file.groups())
        # If the class is the JDK's own, the build has brought an older compiler with it.
        return [jdk for jdk in others if (jdk >= needed if needed > current else jdk <= readable)]
    return [jdk for jdk in others if jdk < current]  # a tool that uses the internals of an older compiler


def download_only_pom(original: Element, poms: Mapping[str, Element]) -> str:
    """Return a copy of a candidate's pom with which Maven can download its artifacts, but runs none of them.

    Plugins lose their executions, configuration and dependencies, and none is an extension. The artifacts that were
    named in those parts become plugins of their own, so that they are still downloaded.
    """
    project = copy.deepcopy(original)
    for packaging in project.iterfind("packaging"):  # another packaging needs an extension
        packaging.text = "pom" if (packaging.text or "").strip() == "pom" else "jar"
    for dependency in project.iter("dependency"):
        if pom.is_own_module(dependency, poms):  # it is not compiled, and its pom brings the same dependencies
            _remove_children(dependency, "type", "classifier")
            SubElement(dependency, "type").text = "pom"
    if project.find("build") is None:
        SubElement(project, "build")
    for section in (project, *project.iterfind("profiles/profile")):
        _remove_children(section, "reporting")
        for build in section.findall("build"):
            _disable_plugins(build, poms)
    return ElementTree.tostring(project, encoding="unicode")


def _disable_plugins(build: Element, poms: Mapping[str, Element]) -> None:
    declared = [*build.iterfind("plugins/plugin"), *build.iterfind("pluginManagement/plugins/plugin")]
    nested = [each for _, each in pom.find_artifacts({"": build}) if each not in declared and text_of(each, "version")]
    jars = [each for each in nested if text_of(each, "type") in ("", "jar") and not text_of(each, "classifier")]
    _remove_children(build, *({child.tag for child in build} - {"plugins", "pluginManagement"}))
    plugins = next(build.iterfind("plugins"), None)
    plugins = SubElement(build, "plugins") if plugins is None else plugins
    names = {artifact_name(plugin) for plugin in plugins}
    surefire = pom.parse_xml(f"<plugin><artifactId>{SUREFIRE}</artifactId></plugin>")
    for artifact in (surefire, *jars):
        if artifact_name(artifact) not in names and not pom.is_own_module(artifact, poms):
            names.add(artifact_name(artifact))
            SubElement(plugins, "plugin").extend(list(artifact))
    for plugin in (*declared, *(added for added in plugins if added not in declared)):
        _remove_children(plugin, *({child.tag for child in plugin} - {"groupId", "artifactId", "version"}))
        SubElement(plugin, "extensions").text = "false"
        if text_of(plugin, "artifactId") == SUREFIRE:  # so that a parent's configuration cannot start a real JVM
            SubElement(plugin, "configuration", {"combine.self": "override"})


def _remove_children(element: Element, *tags: str) -> None:
    element[:] = [child for child in element if child.tag not in tags]


def _can_choose_jdk(request: EnvironmentRequest) -> bool:
    return request.sandbox == "docker" and not request.image


def _environment(request: EnvironmentRequest, jdk: int, programs: tuple[str, ...]) -> Environment:
    launcher = b'#!/bin/sh\nexec "$SANDBOX_PYTHON" -I "${0%/*}/../run_java_program.py" "$@"\n'
    site = (
        (f"bin/{RUN_PROGRAM}", File(launcher, executable=True)),
        ("run_java_program.py", read_driver("run_program.py")),
    )
    if request.image:
        return Environment(request.image, site=site)
    return Environment(f"maven:3-eclipse-temurin-{jdk}", programs, site=site)


def _gradle_environment(own: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
    drivers = {name: read_driver(name) for name in gradle_install.DRIVERS}
    install, new = gradle_install.plan_install(own, request, drivers)
    image = request.image or gradle_install.choose_image(own)
    environment = replace(_environment(request, _JDKS[0], ("java", "gradle")), image=image, install=install)
    return replace(build_environment_spec(environment, new, ()), limits=_LIMITS)


def _plan_install(
    poms: Mapping[str, Element], request: EnvironmentRequest
) -> tuple[Install, list[NewPackage], tuple[str, ...]]:
    trusted, trusted_poms = _trusted_build(request)
    fingerprint = pom.download_fingerprint(trusted_poms)
    maven_options = trusted.matching(["**/.mvn/*.config", "**/.mvn/*.xml"])
    inputs = {
        "fetch.py": read_driver("fetch.py"),
        "fingerprint": File(fingerprint.encode()),
        **maven_options.moved_into("base"),
    }
    new = []
    if poms and pom.download_fingerprint(poms) != fingerprint:
        new = sorted(set(_find_new_packages(poms, trusted_poms)))
        enforce_package_policy(new, request)
        inputs |= maven_options.moved_into("candidate")
        inputs |= {f"candidate/{path}": File(download_only_pom(each, poms).encode()) for path, each in poms.items()}
    plan = {
        "root": request.root,
        "modules": sorted({posixpath.dirname(path) for path in (*trusted_poms, *poms)}),
        "wrong_jdk": WRONG_JDK_ERROR if _can_choose_jdk(request) else None,
    }
    tests = File(json.dumps(find_test_files(trusted)).encode())
    settings = read_user_settings(request.indexes)
    install = Install(
        "Maven packages",
        (InstallStep((PYTHON, "-I", f"{DEPS}/fetch.py", json.dumps(plan)), files=(("online.xml", settings.xml),)),),
        inputs=(*inputs.items(), ("settings.xml", File(settings.xml.encode()))),
        unkeyed_inputs=(*trusted.moved_into("base").items(), ("tests.json", tests)),
        path=("bin",),
        access=settings.access,
        explain=explain_install_failure,
    )
    return install, new, settings.notices


def _trusted_build(request: EnvironmentRequest) -> tuple[Tree, dict[str, Element]]:
    """Return the tree to build while there is a network, and its poms. Without a readable pom, that is the default."""
    try:
        if poms := pom.read_build(request.trusted, request.root):
            register_index_urls(url for each in poms.values() for url in pom.repository_urls(each))
            return request.trusted, poms
    except DependencyError:
        pass  # the candidate may be its repair
    tree = Tree({POM: read_driver(POM)}).moved_into(request.root)
    return tree, pom.read_build(tree, request.root)


def _find_new_packages(poms: Mapping[str, Element], trusted: Mapping[str, Element]) -> Iterator[NewPackage]:
    known = {artifact_name(artifact) for _, artifact in pom.find_artifacts(trusted)}
    known_parents = {name for _, name in pom.find_remote_parents(trusted)}
    for path, name in pom.find_remote_parents(poms):
        if name not in known_parents:
            reason = "its extensions would run while packages are downloaded"
            raise DependencyError(f"The parent {name} ({path}) is new, and {reason}: do without it.", path)
    for path, artifact in pom.find_artifacts(poms):
        name = artifact_name(artifact)
        if name not in known:
            yield NewPackage(name, f"{name}:{text_of(artifact, 'version')}".rstrip(":"), path)
    known_urls = {url for each in trusted.values() for url in pom.repository_urls(each)}
    for path, each in poms.items():
        yield from (NewPackage(url, url, path, from_index=False) for url in pom.repository_urls(each) - known_urls)


def explain_install_failure(output: str) -> FailureCause | None:
    """Return the cause of a failed install, from Maven's error lines."""
    if error := _WRONG_JDK.search(output):
        return FailureCause(f"no JDK that was tried can build the project ({error[1][:250]}): set `image`")
    if refused := re.search(
        rf"transfer artifact {_ARTIFACT} .*?(Checksum validation failed[^\n]*?)(?: ->|$)", output, re.M
    ):
        return FailureCause(f"{refused[1]} was refused ({refused[2]})", refused[1])
    return _ERRORS.explain(output)


def _is_in_range(jdk: int, allowed: str) -> bool:
    """Return whether the latest update of a JDK is in a version range of Maven's enforcer, such as `[11,18)`."""

    def parse(version: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", version.removeprefix("1."))))

    latest = (jdk, 0, 999)
    ranges = re.findall(r"[\[(]([^,\])]*)(,?)([^\])]*)[\])]", allowed) or [(allowed, ",", "")]
    return any(
        parse(low) <= latest and (not high or latest < parse(high)) if comma else parse(low)[:1] == (jdk,)
        for low, comma, high in ranges
    )
