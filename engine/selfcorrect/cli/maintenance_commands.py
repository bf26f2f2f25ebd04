""" """

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from selfcorrect.cli.options import MODEL_FLAGS, SANDBOX_FLAGS, JsonOption, with_settings
from selfcorrect.cli.output import print_output
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.text import make_printable, strip_control_codes

if TYPE_CHECKING:
    from selfcorrect.workflows.maintenance.cleanup import CleanupResult
    from selfcorrect_sandboxes.cleanup import CacheEntry, CacheKind


def _kind_option(name: str, help: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel="Only these")


def clean(
    dir: Annotated[Path, typer.Option(help="The project whose runs are meant.")] = Path(),
    containers: Annotated[bool, _kind_option("--containers", "Containers whose run is gone.")] = False,
    runs: Annotated[
        bool, _kind_option("--runs", "Old runs of this project. They cannot be shown or undone after.")
    ] = False,
    environments: Annotated[bool, _kind_option("--environments", "Installed dependencies, of every project.")] = False,
    images: Annotated[bool, _kind_option("--images", "The images that were built, and the environments.")] = False,
    models: Annotated[bool, _kind_option("--models", "Downloaded models.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every kind, and runs of any age.")] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Of runs: such as 12h, 7d, or 0 for all. Default: 30d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: JsonOption = False,
) -> int:
    """Remove stale containers, unfinished downloads and old runs. Images and models go only if you ask."""
    from selfcorrect.workflows.maintenance import cleanup

    asked: dict[CacheKind, bool] = {
        "containers": containers,
        "unfinished": environments or images or models,
        "runs": runs,
        "environments": environments or images,  # they are built on the images, and would keep them on the disk
        "images": images,
        "models": models,
    }
    sorts = [sort for sort, wanted in asked.items() if wanted or everything] or cleanup.DEFAULT_KINDS
    if older_than is not None and "runs" not in sorts:
        raise UsageError("--older-than is the age of runs. Add --runs, or leave it out.")
    age = older_than if older_than is not None else "0" if everything else "30d"
    result = cleanup.clean_up(dir, sorts, age, dry_run=dry_run)
    data = {
        "status": "error" if result.failed else "done",
        "dry_run": dry_run,
        "bytes": sum(each.size for each in result.removed),
        "removed": [_entry_json(each) for each in result.removed],
        "kept": [_entry_json(each) for each in result.kept],
        "in_use": [_entry_json(each) for each in result.in_use],
        "failed": [{**_entry_json(each), "reason": reason} for each, reason in result.failed],
        "notes": result.notes,
    }
    print_output(data, map(strip_control_codes, _cleanup_lines(result, dry_run)), as_json=json)
    return EnvironmentFailure.exit_code if result.failed else 0


def _entry_json(belonging: "CacheEntry") -> dict[str, object]:
    return {"kind": belonging.kind, "name": belonging.name, "bytes": belonging.size}


def _cleanup_lines(result: "CleanupResult", dry_run: bool) -> Iterator[str]:
    from rich.filesize import decimal

    def total(belongings: list["CacheEntry"]) -> str:
        return decimal(sum(each.size for each in belongings))

    def by_sort(belongings: list["CacheEntry"]) -> Iterator[tuple[str, str]]:
        for sort in dict.fromkeys(each.kind for each in belongings):
            same = [each for each in belongings if each.kind == sort]
            yield sort, f"{sort} ({len(same)}, {total(same)})"

    yield from (f"{each.kind:13}{decimal(each.size):>10}  {each.name}" for each in result.removed)
    if result.removed:
        yield f"Would free {total(result.removed)}." if dry_run else f"Freed {total(result.removed)}."
    else:
        yield "Nothing would be removed." if dry_run else "Nothing was removed."
    yield from (f"Could not remove {each.name}: {reason}." for each, reason in result.failed)
    yield from (f"Kept while a run is at work: {text}. Try again later." for _, text in by_sort(result.in_use))
    for sort, text in by_sort(result.kept):
        yield f"Kept: {text}. `selfcorrect clean{'' if sort == 'unfinished' else f' --{sort}'}` removes them."
    yield from result.notes


if TYPE_CHECKING:
    from rich.text import Text

    from selfcorrect.workflows.maintenance.doctor import DoctorCheck

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red", "skipped": "dim"}


@with_settings(
    Model={name: MODEL_FLAGS[name] for name in ("model", "api_base", "analyzer_model")}, Sandbox=SANDBOX_FLAGS
)
def doctor(
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    fetch: Annotated[bool, typer.Option("--fetch", help="Download and build all that an offline run needs.")] = False,
    json: JsonOption = False,
    **settings: Any,
) -> int:
    """Check that a run could work here, and say how to mend what is wrong."""
    from rich.console import Console

    from selfcorrect.report.progress import ProgressView
    from selfcorrect.workflows.maintenance.doctor import run_doctor

    with ProgressView(Console(stderr=True)) as view:
        found = run_doctor(dir, settings, view, fetch=fetch)
    problems = [each.name for each in found if each.state == "problem"]
    message = f"A run cannot work yet: see {', '.join(problems)}." if problems else "A run could work."
    data = {"status": "error" if problems else "done", "message": message, "checks": [asdict(each) for each in found]}
    print_output(data, [*_doctor_lines(found), "", message], as_json=json)
    return EnvironmentFailure.exit_code if problems else 0


def _doctor_lines(found: list["DoctorCheck"]) -> Iterator["Text"]:
    from rich.text import Text

    for each in found:
        yield Text.assemble(
            (f"{each.state:9}", _COLOURS[each.state]), (f"{each.name:14}", "bold"), make_printable(each.detail)
        )
        if each.mend:
            yield Text(f"{'':23}$ {make_printable(each.mend)}", "cyan")


def _template_names() -> list[str]:
    from selfcorrect_prompts import builtin_templates

    return [name.removesuffix(".j2") for name in builtin_templates()]


def init(
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Instead, copy this built-in prompt template to your own folder, to edit.",
            autocompletion=_template_names,
        ),
    ] = None,
    json: JsonOption = False,
) -> int:
    """Write a commented selfcorrect.toml for the project."""
    from selfcorrect.workflows.maintenance.init import copy_template, write_starter_settings

    if template is not None:
        path = copy_template(template)
        return print_output({"path": str(path)}, [f"Wrote {path}. Your runs use it until you delete it."], as_json=json)
    path, found = write_starter_settings(dir)
    facts = ", ".join(filter(None, (found.language, found.runner, *found.linters, *found.type_checkers)))
    lines = [
        f"Wrote {path} for {facts if found.language else 'a new project'}.",
        "It changes nothing until you uncomment a line. `selfcorrect doctor` checks the rest.",
    ]
    if found.language and not found.runner:
        lines.append("The project's tests run only once `test_command` is set there.")
    return print_output({"path": str(path), "language": found.language, "runner": found.runner}, lines, as_json=json)
