"""What is sent to the API."""

from collections.abc import Callable
from typing import Any

from benchmarks.limits.trial import JOB, MB, Limit, Outcome, Trial, chunks

_UPLOAD = {"file": {"id": "a"}}
_FILTER = {"kind": "filter", "where": "true"}
_FORM = "multipart/form-data; boundary=cut"
_PART = b'--cut\r\nContent-Disposition: form-data; name="a"; filename="a.csv"\r\n\r\na\n'


def _posted(path: str, body: Callable[[int], Any], **headers: str) -> Callable[[Trial, int], Outcome]:
    def exceed(trial: Trial, size: int) -> Outcome:
        trial.define({"type": "upload"}, _UPLOAD)
        return trial.ask(path, body(size), **headers)

    return exceed


def _job(fields: Callable[[int], dict[str, Any]]) -> Callable[[Trial, int], Outcome]:
    return _posted("jobs/", lambda size: JOB | _UPLOAD | {"name": "new"} | fields(size))


def _large(path: str, content_type: str) -> Callable[[Trial, int], Outcome]:
    def exceed(trial: Trial, size: int) -> Outcome:
        trial.define({"type": "upload"}, _UPLOAD)
        body = chunks(_PART, (b"1\n", (size - len(_PART)) // 2))
        return trial.ask(path, body, Content_Type=content_type, Content_Length=str(size))

    return exceed


def _files(count: int) -> bytes:
    return b"".join(_PART + b"%d\r\n" % n for n in range(count)) + b"--cut--\r\n"


def _search(trial: Trial, length: int) -> Outcome:
    trial.define({"type": "upload"}, _UPLOAD)
    return trial.ask(f"jobs/?search={'x' * length}")


def _repeated(path: str, body: dict[str, Any]) -> Callable[[Trial, int], Outcome]:
    def exceed(trial: Trial, times: int) -> Outcome:
        trial.define({"type": "sqlite"}, {"query": "SELECT 1 AS a"})
        return trial.ask(path, body, times)

    return exceed


def _chains(calls: int) -> Callable[[Trial, int], Outcome]:
    """Each calls the one before it so many times."""

    def file(depth: int) -> dict[str, Any]:
        ends = {"inputs": [{"column": "a"}], "outputs": ["a"]}
        chains = [{"name": "c0", **ends, "transforms": [_FILTER]}]
        for n in range(1, depth):
            chains.append({"name": f"c{n}", **ends, "transforms": [{"kind": "chain", "chain": f"c{n - 1}"}] * calls})
        job = JOB | _UPLOAD | {"transforms": [{"kind": "chain", "chain": chains[-1]["name"]}]}
        return {"format": 1, "project": {"slug": "ward"}, "chains": chains, "jobs": [job]}

    return _posted("import/", file)


def _branches(count: int) -> dict[str, Any]:
    return {"transforms": [{"kind": "branch", "where": "true", "then": [_FILTER] * 199}] * count}


def _columns(count: int) -> list[dict[str, str]]:
    return [{"column": f"c{n}"} for n in range(count)]


LIMITS = [
    Limit("Body", (10 * MB + 2, 2**40), "10 MB", _large("jobs/", "application/json")),
    Limit("Sample", (10 * MB + 2, 2**40), "10 MB", _large("samples/", _FORM)),
    Limit("Upload", (1026 * MB, 2**40), "1024 MB", _large("plans/1/run/", _FORM)),
    Limit("Uploaded files", (101, 1_000_000), "too large", _posted("plans/1/run/", _files, Content_Type=_FORM)),
    Limit(
        "Body's levels", (201, 5_000_000), "200 levels", _posted("jobs/", lambda n: b'{"a":%s}' % (b"[" * n + b"]" * n))
    ),
    Limit("Body's values", (1_000_001, 3_000_000), "1,000,000 values", _job(lambda n: {"tests": [{}] * n})),
    Limit("Search", (201, 4000), "200 characters", _search),
    Limit(
        "Query",
        (200_001, 10_000_000),
        "200,000",
        _job(lambda n: {"source": "warehouse", "file": None, "query": "x" * n}),
    ),
    Limit("Mapping's columns", (1001, 450_000), "1,000", _job(lambda n: {"mapping": _columns(n)})),
    Limit("Mapping's columns, all wrong", (1001, 990_000), "1,000", _job(lambda n: {"mapping": [{}] * n})),
    Limit("Mistakes, as fields", (30_000, 800_000), "mistakes", _job(lambda n: {f"f{each}": 0 for each in range(n)})),
    Limit("Mistakes, as items", (30_000, 990_000), "mistakes", _job(lambda n: {"parameter_sets": [{}] * n})),
    Limit("Mistakes, as transforms", (30_000, 990_000), "mistakes", _job(lambda n: {"transforms": [{}] * n})),
    Limit(
        "Mistakes, as a test's rows",
        (30_000, 990_000),
        "mistakes",
        _job(lambda n: {"tests": [{"name": "t", "input": [0] * n}]}),
    ),
    Limit(
        "Mistakes in a project file",
        (30_000, 900_000),
        "mistakes",
        _posted("import/", lambda n: {"format": 1, "project": {"slug": "ward"}, "jobs": [{}] * n}),
    ),
    Limit("Comment", (1001, 10**7), "1,000", _job(lambda n: {"mapping": [{"column": "a", "comment": "x" * n}]})),
    Limit("Key's columns", (17, 990_000), "16 items", _job(lambda n: {"key": [f"c{each}" for each in range(n)]})),
    Limit(
        "Choices",
        (1001, 990_000),
        "1,000",
        _job(lambda n: {"parameters": [{"name": "p", "choices": list(range(n))}]}),
    ),
    Limit("Transforms in a list", (201, 300_000), "200 items", _job(lambda n: {"transforms": [_FILTER] * n})),
    Limit("Transforms in branches", (3, 200), "500", _job(_branches)),
    Limit("Transforms in chains", (4, 10), "500", _chains(10)),
    Limit("Chains' levels", (11, 1000), "10 deep", _chains(1)),
    Limit(
        "Expression",
        (20_001, 10_000_000),
        "20,000",
        _job(lambda n: {"transforms": [_FILTER | {"where": "x" * n}]}),
    ),
    Limit("Waiting executions", (101, 500), "100 executions", _repeated("plans/1/run/", {})),
    Limit(
        "Test mails", (31, 500), "30 test mails", _repeated("notifications/test/", {"addresses": ["ann@example.org"]})
    ),
]
