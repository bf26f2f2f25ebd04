"""Agents for the stand-in for Jules, and what a run made of them."""


def delivers(files, *revisions, seconds=600, **facts):
    """An agent that opens a pull request, and answers each message with the next of `revisions`."""

    def script(work):
        work.state = "IN_PROGRESS"
        yield seconds
        work.open_pull(files, **facts)
        work.complete()
        for revision in revisions:
            yield work.message()
            yield seconds / 20  # meanwhile it still reads as completed
            work.state = "IN_PROGRESS"
            yield seconds / 2
            if revision:
                work.github.push(work.pull, revision)
            work.complete()

    return script


def fails(work):
    """The quickest to be done with."""
    work.state = "FAILED"
    yield 0


def outcomes(last):
    return [agent["outcome"] for agent in last["history"]]
