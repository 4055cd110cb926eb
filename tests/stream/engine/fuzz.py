"""Mutates the golden records and Kafka batches, with checksums made right again, and parses them.

`python -m tests.stream.engine.fuzz ROUNDS [--learn]`. With `--learn`, what was read is also
applied and published. Set NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of its own to have every read
and write of a kernel checked.
"""

import json
import random
import struct
import sys
from collections import Counter

import crc32c
import msgspec
import numba
from kafka.record.memory_records import MemoryRecordsBuilder

from priorflow.stream.columns import memory
from priorflow.stream.columns.murmur import murmur2
from priorflow.stream.columns.texts import Texts
from priorflow.stream.engine import imports
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.envelope import VERSION
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.unbatch import Batches
from tests.stream.engine import golden

ODD = [
    *(0, 1, -1, 2, 255, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -1.0, 1e308, None, True),
    *("", "a", "<f8", "<u8", "rewards", "mix", [], [0], [[]], {}, {"key": 0}),
]


def parse(name, pairs, tasks):
    """Read records as a worker does."""
    if name == "control":
        control = Control()
        control.read(golden.records_of(pairs))
        tasks.adopt_sources(dict.fromkeys(control.keys() & _PLACES, _EXTENT), control)
    else:
        golden.shard_after(tasks, **{"blocks" if name == "shuffle" else "state": pairs})


_PLACES = {(topic, 0) for topic in golden.INPUTS}
_EXTENT = OffsetRange("topic-id", 1, 0, 9)


def mutate_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at, size = draw.randrange(len(data) + 1), draw.choice([1, 1, 2, 4, 8])
        filler = draw.choice(
            [draw.randbytes(size), bytes([draw.choice(b"\0\1\x7f\x80\xff")]) * size]
        )
        cut, filler = draw.choice(
            [(size, filler)] * 5 + [(0, filler), (size, b""), (len(data), b"")]
        )
        data[at : at + cut] = filler
    return bytes(data)


def mutate_tree(draw, node):
    """Change one value somewhere, so that the result gets past the first checks."""
    if isinstance(node, list | dict) and node and draw.random() < 0.9:
        node = node.copy()
        at = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if draw.random() < 0.08:
            del node[at]
        else:
            node[at] = mutate_tree(draw, node[at])
        return node
    if isinstance(node, bytes):
        return mutate_bytes(draw, node)
    return draw.choice(ODD)


def mutate_sealed(draw, value):
    body = value[1:-4]
    try:
        tree = msgspec.msgpack.decode(body) if draw.random() < 0.7 else body
    except ValueError:  # a row, which is not MessagePack
        tree = body
    changed = mutate_tree(draw, tree)
    return sealed(value[0], changed if tree is body else msgspec.msgpack.encode(changed))


def sealed(version, body):
    covered = body if version == 1 else bytes([version]) + body
    return bytes([version]) + body + murmur2(Texts.of([covered])).astype("<u4").tobytes()


def topic_fuzzer(name, version, tasks, learn):
    pairs = golden.stored(name, version)

    def attempt(draw):
        changed, row = pairs.copy(), draw.randrange(len(pairs))
        key, value = pairs[row]
        changed[row] = draw.choice(
            [(key, mutate_sealed(draw, value))] * 12
            + [(mutate_bytes(draw, key or b""), value)] * 2
            + [(None, value), (key, None), (key, b""), (key, draw.choice(pairs)[1])]
        )
        fresh = Tasks(tasks.config, tasks.models)
        parse(name, changed, fresh)
        if learn:
            for shard in fresh.shards.values():
                for learner in shard.models.values():
                    learner.table.changed[learner.table.live] = True
            golden.commit(fresh)

    return attempt


def export_fuzzer(version, tasks):
    lines = (golden.FOLDERS[version] / "export.jsonl").read_bytes().splitlines()

    def attempt(draw):
        changed, row = lines.copy(), draw.randrange(len(lines))
        line = json.loads(lines[row])
        if "columns" in line and draw.random() < 0.8:
            line["columns"] = mutate_sealed(draw, msgspec.convert(line["columns"], bytes))
        else:
            line = mutate_tree(draw, line)
        text = msgspec.json.encode(line)
        changed[row] = draw.choice(
            [text] * 4 + [mutate_bytes(draw, lines[row]), draw.choice(lines)]
        )
        imports.read(changed, tasks.models)

    return attempt


def batch_fuzzer():
    batches = []
    for codec in (0, 0, 0, 0, 1, 2, 3, 4):
        builder = MemoryRecordsBuilder(magic=2, compression_type=codec, batch_size=1 << 20)
        for key, value in [(None, b"x" * 200), (b"key", None), (b"", b"value")]:
            builder.append(1000, key, value, [("header", b"h")])
        builder.close()
        batches.append(bytes(builder.buffer()))

    def attempt(draw):
        chosen = draw.choices(batches, k=draw.randint(1, 3))
        row = draw.randrange(len(chosen))
        batch = chosen[row] = mutate_bytes(draw, chosen[row])
        if len(batch) >= 21 and draw.random() < 0.9:
            length, checksum = struct.pack(">i", len(batch) - 12), crc32c.crc32c(batch[21:])
            chosen[row] = batch[:8] + length + batch[12:17] + checksum.to_bytes(4) + batch[21:]
        if found := Batches(b"".join(chosen), draw.choice([[], [(0, -1)]])):
            for column in (each for _, (_, _, records) in found.pieces(0) for each in records):
                inside = (column.starts >= 0) & (column.ends <= len(column.data))
                assert inside.all()

    return attempt


def check_raw_memory():
    """numba's bounds checks do not see into the two intrinsics."""
    copy, word = memory.copy, memory.word

    @numba.njit
    def checked_copy(target, at, source, start, size):
        assert size == 0 or (0 <= at < at + size <= len(target))
        assert size == 0 or (0 <= start < start + size <= len(source))
        copy(target, at, source, start, size)

    @numba.njit
    def checked_word(source, at):
        assert 0 <= at <= len(source) - 8
        return word(source, at)

    # The kernel cache follows imports, and would go round in a circle through this module.
    checked_copy.py_func.__module__ = checked_word.py_func.__module__ = memory.__name__
    memory.copy, memory.word = checked_copy, checked_word


def main(rounds, learn):
    if numba.config.BOUNDSCHECK:
        check_raw_memory()
    tasks = golden.tasks_of()
    fuzzers = {"batches": batch_fuzzer()}
    for version in range(1, VERSION + 1):
        for name in ("state", "parked", "shuffle", "control"):
            fuzzers[f"{name} {version}"] = topic_fuzzer(name, version, tasks, learn)
        fuzzers[f"export {version}"] = export_fuzzer(version, tasks)
    outcomes = {name: Counter() for name in fuzzers}
    for name, attempt in fuzzers.items():
        for seed in range(rounds):
            try:
                attempt(random.Random(seed))
                outcomes[name]["read"] += 1
            except Failure, RetriableError:
                outcomes[name]["refused"] += 1
            except Exception as error:
                error.add_note(f"in {name}, with seed {seed}")
                raise
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]), "--learn" in sys.argv)
