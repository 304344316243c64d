"""Records and reads a trace of what a process writes and syncs."""

import re
from dataclasses import dataclass

WRITES = ("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg")
SYNCS = ("fsync", "fdatasync")


def strace(output):
    """The command to run a process under. Syncs are slowed, so that nothing follows one by luck."""
    return [
        "strace",
        "--follow-forks",
        "--decode-fds=path",
        "--strings-in-hex=all",
        "--string-limit=1000000",
        f"--trace={','.join(WRITES + SYNCS)}",
        f"--inject={','.join(SYNCS)}:delay_enter=20ms",
        f"--output={output}",
    ]


@dataclass
class Call:
    name: str
    target: str
    data: bytes
    # Lines of the trace. Other threads' calls may come between the two.
    began: int
    ended: float = float("inf")


def unhex(text):
    return bytes.fromhex(text.replace("\\x", ""))


def read_calls(path):
    """The calls in the order in which they began. One that failed never ends."""
    calls, running = [], {}
    for number, line in enumerate(path.read_text().splitlines()):
        thread, text = line.split(maxsplit=1)
        if start := re.match(r"(\w+)\(\d+<([^>]*)>", text):
            data = unhex("".join(re.findall(r'"([^"]*)"', text)))
            running[thread] = Call(start[1], unhex(start[2]).decode(), data, number)
            calls.append(running[thread])
        if re.search(r"\) += \d", text) and thread in running:
            running.pop(thread).ended = number
    return calls
