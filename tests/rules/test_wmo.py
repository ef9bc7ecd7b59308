"""Telling a GRIB or BUFR file that is cut short from a whole one, and from any other file."""

import gzip
import io
import random
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.wmo import Messages

seeded = settings(max_examples=150, deadline=None, derandomize=True)


def section(body):
    return (len(body) + 3).to_bytes(3) + body


def grib1(data, *, large=False):
    product = section(bytes([128, 98, 1, 255, 0xC0, 167, 1, 0, 0, 27, 1, 2, 12]) + bytes(12))
    before = product + section(bytes(29)) + section(bytes(7))
    total = 8 + len(before) + 3 + len(data) + 4
    length, claimed = total, 3 + len(data)
    if large:
        units = -(-(total - 4) // 120)
        length, claimed = 1 << 23 | units, units * 120 - total + 4
    return b"GRIB" + length.to_bytes(3) + b"\1" + before + claimed.to_bytes(3) + data + b"7777"


def grib2(data):
    return b"GRIB\0\0\0\2" + (41 + len(data)).to_bytes(8) + b"\0\0\0\x15\1" + bytes(16) + data + b"7777"


def bufr(data, edition=4):
    body = section(bytes([0, 0, 98]) + bytes(16 if edition == 4 else 12)) + section(data)
    return b"BUFR" + (len(body) + 12).to_bytes(3) + bytes([edition]) + body + b"7777"


def bulletin(message):
    text = b"\1\r\r\n001\r\r\nIUSK73 EGRR 021200\r\r\n" + message + b"\r\r\n\3"
    return b"%08d00" % len(text) + text


KINDS = [grib1, lambda data: grib1(data, large=True), grib2, bufr, lambda data: bufr(data, 3)]
WRAPPINGS = [
    lambda message: message,
    lambda message: message + bytes(-len(message) % 120),
    bulletin,
    lambda message: len(message).to_bytes(4) + message + len(message).to_bytes(4),
    lambda message: len(message).to_bytes(8, "little") + message + len(message).to_bytes(8, "little"),
]
DATA = st.lists(st.sampled_from([b"7777", b"GRIB", grib2(b"")[:30]]) | st.binary(max_size=90), max_size=4).map(b"".join)
MESSAGES = st.lists(st.builds(lambda kind, data: kind(data), st.sampled_from(KINDS), DATA), min_size=1, max_size=4)
BLOCKS = st.sampled_from([1, 2, 3, 7, 22, 23, 24, 100, 1 << 20])


def verdict(content, block=1 << 16):
    messages = Messages()
    for start in range(0, len(content), block):
        messages.update(content[start : start + block])
    return messages.cut_short


@given(MESSAGES, st.sampled_from(WRAPPINGS), BLOCKS)
@seeded
def test_a_file_of_whole_messages_is_whole_however_it_is_wrapped_and_read(messages, wrap, block):
    assert verdict(b"".join(map(wrap, messages)), block) is None


@given(MESSAGES, st.sampled_from(WRAPPINGS), BLOCKS, st.data())
@seeded
def test_a_cut_anywhere_after_a_messages_header_is_noticed(messages, wrap, block, data):
    *earlier, last = messages
    kept = data.draw(st.integers(8 if earlier else 23, len(last) - 1))
    assert verdict(b"".join(map(wrap, earlier)) + wrap(last).partition(last)[0] + last[:kept], block)


@pytest.mark.parametrize("kind", KINDS)
def test_every_cut_of_a_second_message_is_noticed(kind):
    message = kind(b"data")
    assert all(verdict(message + message[:kept]) for kept in range(1, len(message)))


@given(st.lists(DATA | MESSAGES.map(b"".join), max_size=5).map(b"".join), BLOCKS)
@seeded
def test_the_verdict_on_any_bytes_does_not_depend_on_the_blocks(content, block):
    assert verdict(content, block) == verdict(content)


def test_it_says_what_is_lacking():
    assert verdict(grib2(bytes(5000))[:-1204]) == "its last GRIB message lacks 1,204 bytes"
    assert verdict(grib2(b"") + bufr(b"")[:-1]) == "its last BUFR message lacks 1 byte"


@pytest.mark.parametrize("large", [False, True])
def test_a_grib_1_message_of_over_8_mib_is_measured_in_either_coding(large):
    message = grib1(bytes(9_000_001), large=large)
    assert verdict(message) is None
    assert verdict(message[:-500]) == "its last GRIB message lacks 500 bytes"


def test_room_that_was_set_aside_and_not_yet_filled_is_no_end():
    unfilled = grib2(bytes(500))[:100].ljust(3_000_000, b"\0")
    assert verdict(unfilled) == "its last GRIB message does not end in 7777"
    assert verdict(unfilled[:1000] + grib2(b"")) is None


def test_other_files_are_never_cut_short():
    cut, tar, zipped = grib2(bytes(5000))[:1000], io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        member = tarfile.TarInfo("GRIB")
        member.size = len(cut)
        archive.addfile(member, io.BytesIO(cut))
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a", cut)
    texts = [b"", b"GRIB", b"BUFR tables\n" * 99, b"1:0:d=2027010200:GRIB2\n", bufr(b"") + b"\nEND OF BUFR\n"]
    for content in *texts, tar.getvalue(), zipped.getvalue(), gzip.compress(cut, 0):
        assert verdict(content) is None
    generator = random.Random(1)
    for word in b"GRIB", b"BUFR":
        for edition in range(5):
            assert not any(verdict(word + b"abc%c" % edition + generator.randbytes(40)) for _ in range(2_000))
