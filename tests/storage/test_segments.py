"""Properties of records and segments, for many seeds, on a drive that loses what it may."""

import asyncio
import random

import pytest

from nexusnotify.log.disk import records
from nexusnotify.log.disk.segments import Segments, recover
from tests.scenarios.simulated import simulated

SALT = 77
SEEDS = range(200)


def record(previous, position, payload, salt=SALT):
    return b"".join(records.framed(salt, previous, position, [payload]))


def some_records(rng):
    """Among the payloads are magic numbers, and whole records as a user might forge them."""
    forged = record(0, 1, b"forged", salt=0)
    payloads = [
        rng.choice((rng.randbytes(rng.randint(1, 80)), forged, forged[:4] * 9))
        for _ in range(rng.randint(1, 8))
    ]
    return payloads, [record(at, at + 1, one) for at, one in enumerate(payloads)]


def scanned(data):
    return [bytes(one.payload) for one in records.scan(bytes(data), SALT)]


def test_a_file_that_is_cut_anywhere_gives_just_its_whole_records():
    for rng in map(random.Random, SEEDS):
        payloads, parts = some_records(rng)
        whole = rng.randrange(len(parts))
        torn = parts[whole][: rng.randrange(len(parts[whole]))]
        assert scanned(b"".join(parts)) == payloads
        assert scanned(b"".join(parts[:whole]) + torn) == payloads[:whole]


def test_any_flipped_bit_costs_its_own_record_and_no_other():
    for rng in map(random.Random, SEEDS):
        payloads, parts = some_records(rng)
        at = rng.randrange(len(parts))
        parts[at] = struck = bytearray(parts[at])
        struck[rng.randrange(len(struck))] ^= 1 << rng.randrange(8)
        assert scanned(b"".join(parts)) == payloads[:at] + payloads[at + 1 :]


def test_rubbish_between_records_is_skipped():
    for rng in map(random.Random, SEEDS):
        payloads, parts = some_records(rng)
        rubbish = (rng.choice((b"", bytes(30), rng.randbytes(40), one[:20])) for one in parts)
        assert scanned(b"".join(a + b for a, b in zip(rubbish, parts, strict=True))) == payloads


def opened(world):
    process = world.new_process("a")
    folder = process.folders.at("/data")
    folder.lock()
    return process, folder


@simulated
async def test_a_file_that_is_being_replaced_is_the_old_or_the_new_after_a_power_cut(world, faults):
    seen = set()
    for number in SEEDS:
        process, folder = opened(world)
        records.save(folder, "file", SALT, [-number])
        folder.run(lambda folder=folder, new=number: records.save(folder, "file", SALT, [new]))
        process.kill(silently=True)
        process, folder = opened(world)
        found = records.load_one(folder, "file", SALT, int)
        assert abs(found) == number
        seen.add(found > 0)
        process.kill()
    assert seen == {False, True}


async def append_some(folder, files, first, rng, appended, synced):
    segments = Segments(folder, SALT, files, files[-1].last if files else 0, 600)
    segments.on_record = lambda _, position: synced.append(position)
    for position in range(first, first + 1000):
        appended[position] = rng.randbytes(rng.choice((1, 40, 700)))
        segments.append(position, [appended[position]], position)
        if rng.random() < 0.5:
            segments.hurry()
            await asyncio.sleep(rng.uniform(0, 0.002))


def read_back(folder, files):
    """As the journal's reader does it, with the chain of positions unbroken."""
    found, last = {}, 0
    for segment in files:
        for one in records.scan(folder.read(segment.name, 0, segment.size_bytes), SALT):
            if one.payload and one.previous >= last and one.position <= segment.last:
                assert one.previous == last
                found[last := one.position] = bytes(one.payload)
        assert last == segment.last
    return found


@pytest.mark.parametrize("failing_share", [0.0, 0.1])
@simulated
async def test_what_was_synced_or_recovered_outlasts_any_stop(world, faults, failing_share):
    rng, drive = world.rng, world.drive("a")
    for _ in range(40):
        drive.wipe()
        appended, safe = {}, []
        for start in range(1, 8):
            drive.failing_share = 0.0
            process, folder = opened(world)
            files = recover(folder, SALT)
            found = read_back(folder, files)
            assert found.items() <= appended.items()
            assert set(safe) <= set(found)
            safe += found  # a node serves these, and may confirm them
            drive.failing_share = failing_share
            process.spawn(append_some(folder, files, 1000 * start, rng, appended, safe))
            await asyncio.sleep(rng.uniform(0, 0.01))
            process.kill(silently=rng.random() < 0.6)
