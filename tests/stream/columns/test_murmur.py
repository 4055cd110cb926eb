"""Keys go to the partitions that other Kafka clients choose."""

import random

import numpy as np
import pytest
from kafka.partitioner.default import murmur2 as reference

from priorflow.stream.columns.murmur import groups, murmur2, partition_of
from priorflow.stream.columns.texts import Texts

KEYS = [random.Random(seed).randbytes(seed % 40) for seed in range(1000)]


def test_hashes_match_kafka_python():
    assert murmur2(Texts.of(KEYS)).tolist() == [reference(key) & 0xFFFFFFFF for key in KEYS]


@pytest.mark.parametrize("count", [1, 12, 255, 256, 1024])
def test_partitions_match_kafka_python(count):
    expected = [(reference(key) & 0x7FFFFFFF) % count for key in KEYS]
    assert partition_of(Texts.of(KEYS), count).tolist() == expected


def test_groups_keep_the_order_of_rows():
    found = groups(np.array([3, 0, 3, 0, 3], np.uint8))
    assert {partition: rows.tolist() for partition, rows in found} == {0: [1, 3], 3: [0, 2, 4]}
