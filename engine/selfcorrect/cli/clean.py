from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.options import Json
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.text import plain

if TYPE_CHECKING:
    from selfcorrect.housekeeping.cleaning import Cleaning
    from selfcorrect_sandboxes.belongings import Belonging, Sort


def _kind(name: str, help: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel="Only these")


def clean(
    dir: Annotated[Path, typer.Option(help="The project whose runs are meant.")] = Path(),
    containers: Annotated[bool, _kind("--containers", "Containers whose run is gone.")] = False,
    runs: Annotated[bool, _kind("--runs", "Old runs of this project. They cannot be shown or undone after.")] = False,
    environments: Annotated[bool, _kind("--environments", "Installed dependencies, of every project.")] = False,
    images: Annotated[bool, _kind("--images", "The images that were built, and the environments.")] = False,
    models: Annotated[bool, _kind("--models", "Downloaded models.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every kind, and runs of any age.")] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Of runs: such as 12h, 7d, or 0 for all. Default: 30d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> int:
    """Remove stale containers, unfinished downloads and old runs. Images and models go only if you ask."""
    from selfcorrect.housekeeping import cleaning

    asked: dict[Sort, bool] = {
        "containers": containers,
        "unfinished": environments or images or models,
        "runs": runs,
        "environments": environments or images,  # they are built on the images, and would keep them on the disk
        "images": images,
        "models": models,
    }
    sorts = [sort for sort, wanted in asked.items() if wanted or everything] or cleaning.USUAL
    if older_than is not None and "runs" not in sorts:
        raise UsageError("--older-than is the age of runs. Add --runs, or leave it out.")
    age = older_than if older_than is not None else "0" if everything else "30d"
    result = cleaning.clean(dir, sorts, age, dry_run=dry_run)
    data = {
        "status": "error" if result.failed else "done",
        "dry_run": dry_run,
        "bytes": sum(each.size for each in result.removed),
        "removed": [_entry(each) for each in result.removed],
        "kept": [_entry(each) for each in result.kept],
        "in_use": [_entry(each) for each in result.in_use],
        "failed": [{**_entry(each), "reason": reason} for each, reason in result.failed],
        "notes": result.notes,
    }
    done(data, map(plain, _lines(result, dry_run)), as_json=json)
    return EnvironmentFailure.exit_code if result.failed else 0


def _entry(belonging: "Belonging") -> dict[str, object]:
    return {"kind": belonging.sort, "name": belonging.name, "bytes": belonging.size}


def _lines(result: "Cleaning", dry_run: bool) -> Iterator[str]:
    from rich.filesize import decimal

    def total(belongings: list["Belonging"]) -> str:
        return decimal(sum(each.size for each in belongings))

    def by_sort(belongings: list["Belonging"]) -> Iterator[tuple[str, str]]:
        for sort in dict.fromkeys(each.sort for each in belongings):
            same = [each for each in belongings if each.sort == sort]
            yield sort, f"{sort} ({len(same)}, {total(same)})"

    yield from (f"{each.sort:13}{decimal(each.size):>10}  {each.name}" for each in result.removed)
    if result.removed:
        yield f"Would free {total(result.removed)}." if dry_run else f"Freed {total(result.removed)}."
    else:
        yield "Nothing would be removed." if dry_run else "Nothing was removed."
    yield from (f"Could not remove {each.name}: {reason}." for each, reason in result.failed)
    yield from (f"Kept while a run is at work: {text}. Try again later." for _, text in by_sort(result.in_use))
    for sort, text in by_sort(result.kept):
        yield f"Kept: {text}. `selfcorrect clean{'' if sort == 'unfinished' else f' --{sort}'}` removes them."
    yield from result.notes
