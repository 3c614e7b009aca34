"""Files of any format: how they are packed, split into lines, and accounted for."""

import gzip
import json
import lzma

import pytest

MIB = 1 << 20


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b"\r", 1).replace(b'4"\n', b'4"\r'),
        lambda data: data.replace(b"\n", b"\n \t\n\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\0" * 5000 + data,
        lambda data: data.rstrip(),
        gzip.compress,
        lambda data: gzip.compress(data[:1000]) + gzip.compress(data[1000:]),
    ],
    ids=["crlf", "cr", "mixed", "blank", "bom", "nul", "unended", "gzip", "joined-gzip"],
)
def test_a_log_reads_the_same_however_it_was_saved(replay, demo_log, save):
    clean, saved = (replay.on(data, "--decisions") for data in (demo_log, save(demo_log)))
    assert clean.stdout.count("\n") == demo_log.count(b"\n") + 1
    assert (saved.stdout, saved.stderr) == (clean.stdout, "")


def test_files_and_standard_input_merge_in_order_of_time(replay, demo_log):
    lines = demo_log.splitlines(keepends=True)
    replay.write("new.log", b"".join(lines[2000:]))
    replay.write("old.gz", gzip.compress(b"".join(lines[:1000])))
    options = ["--limit", "2/minute", "--json"]
    done = replay.run("new.log", "-", "old.gz", *options, stdin=b"".join(lines[1000:2000]))
    (merged,), (whole,) = json.loads(done.stdout), replay.json(demo_log)
    assert merged == whole
    assert json.loads(replay.run(*options, stdin=gzip.compress(demo_log)).stdout) == [whole]


def test_unreadable_lines_are_counted_and_the_first_few_named(replay, line):
    content = line() + line(time="31/Feb/2026:09:00:00 +0000") + "\n" + "junk\n" * 9 + line()
    done = replay.on(content, "--json")
    (report,) = json.loads(done.stdout)
    assert (report["requests"], report["unreadable_lines"]) == (2, 10)
    messages = done.stderr.splitlines()
    assert messages[0].startswith(
        'tidegate: in:2: the time "31/Feb/2026:09:00:00 +0000" is neither'
    )
    assert [message.split(":")[2] for message in messages[:5]] == ["2", "4", "5", "6", "7"]
    assert messages[5:] == ["tidegate: in: left out 10 lines that could not be read"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_line_may_be_a_mebibyte(replay, line, ending):
    def of_length(length):
        return line(agent="a" * (length - len(line(agent="")) + 1)).replace("\n", ending)

    done = replay.on(of_length(MIB) + of_length(MIB + 1) + of_length(3 * MIB) + line(), "--json")
    assert json.loads(done.stdout)[0]["requests"] == 2
    assert "in:2: the line is longer than 1 MiB" in done.stderr
    assert "in:3: the line is longer than 1 MiB" in done.stderr


def test_crlf_is_one_line_end_wherever_the_reads_fall(replay, line):
    for padding in ("", " "):
        done = replay.on(padding + "\r\n" * 200_000 + "junk\r\n" + line())
        assert done.stderr.startswith("tidegate: in:200001: ")


def test_an_endless_line_is_refused(replay):
    assert "no line end" in replay.run("/dev/zero", "--limit", "1/s", status=2).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "in has no requests"),
        (b"time,key\n", "in has no requests"),
        (b"when,who\n1,a\n", "--time FIELD --key FIELD"),
        (b"time,key\nsoon,a\n", "in has no readable request"),
        (b"time,key,Time\n1,a,2\n", "two columns named Time"),
        ("time,key\n1,a\n".encode("utf-16"), "UTF-16"),
        (lzma.compress(b"time,key\n1,a\n"), "not with gzip"),
        (gzip.compress(b"time,key\n1,a\n")[:-4], "cut short"),
        (gzip.compress(b"time,key\n1,a\n")[:-8] + bytes(8), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_useless_file_is_an_error_even_beside_a_good_one(replay, line, content, cause):
    done = replay.on(content, replay.write("good.log", line()), status=2)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(("path", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_path_that_cannot_be_read(replay, path, cause):
    assert f"{path}: {cause}" in replay.run(path, "--limit", "1/s", status=2).stderr


@pytest.mark.parametrize(
    ("times", "limit", "tick"),
    [
        ("1 2", "2/second", "second"),
        ("1 2", "1/hour; 61/minute", "second"),
        ("1 2", "60/minute", None),
        ("1 2.5", "10/second", None),
        ("1 2.5", "11/second", "100ms"),
        ("60 " * 10, "2/minute", "minute"),
    ],
)
def test_a_coarse_clock_is_pointed_out(replay, times, limit, tick):
    trace = "time,key\n" + "".join(f"{time},a\n" for time in times.split())
    messages = replay.on(trace, limit=limit).stderr
    assert f"clock ticks every {tick}," in messages if tick else messages == ""


def test_a_file_is_not_counted_twice(replay, line, tmp_path):
    (tmp_path / "current").symlink_to("in")
    assert "current is given twice" in replay.on(line(), "current", status=2).stderr
