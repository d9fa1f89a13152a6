"""The datagram and the TXT record, and what garbage does to them."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexusnotify_overlay.discovery import records
from nexusnotify_overlay.discovery.datagram import QUESTION_BYTES, Kind, decode, encode
from tests.discovery.parts import CARD, CROWDED, FORGED_KEY, KEY, OTHER_KEY, damaged, response

NONCE = bytes(range(16))


def card_in(data, keys=(KEY,)):
    datagram = decode(data, keys)
    return datagram and datagram.card()


def test_the_layout_is_the_documented_one():
    assert encode(Kind.QUESTION, KEY, NONCE) == b"NXND\1\1" + KEY.name + NONCE + bytes(986)
    body = b"\x92\x92\xc4\x14" + b"n" * 20 + b"\x92\xb3tcp://10.0.0.1:8100\xb0tcp://[::1]:8100\x03"
    signed = b"NXND\1\3" + KEY.name + NONCE + len(body).to_bytes(2) + body
    assert encode(Kind.ANSWER, KEY, NONCE, CARD) == signed + b"\x40" + KEY.sign(signed)


def test_only_our_own_keys_open_a_card():
    answer = encode(Kind.ANSWER, KEY, NONCE, CARD)
    assert card_in(answer, [OTHER_KEY, KEY]) == CARD
    assert decode(answer, [OTHER_KEY]) is None
    assert card_in(encode(Kind.ANSWER, FORGED_KEY, NONCE, CARD)) is None


def test_no_byte_of_an_answer_can_be_changed_or_cut_off():
    answer = encode(Kind.ANSWER, KEY, NONCE, CARD)
    for at in range(len(answer)):
        assert card_in(answer[:at]) is None
        assert card_in(answer[:at] + bytes([answer[at] ^ 1]) + answer[at + 1 :]) is None


@given(st.integers(0, QUESTION_BYTES))
def test_an_answer_keeps_the_first_urls_that_fit(room):
    answer = encode(Kind.ANSWER, KEY, NONCE, CROWDED, room)
    assert len(answer) <= room
    if answer:
        urls = card_in(answer).node.urls
        assert urls == CROWDED.node.urls[: len(urls)]
        assert room - len(answer) < 40
    else:
        assert room < 170


@pytest.mark.parametrize("key", [KEY, OTHER_KEY])
def test_a_txt_record_is_one_packet_that_either_key_opens(key):
    assert records.cards_in(response(keys=[KEY, OTHER_KEY]), [key]) == [CARD]
    (card,) = records.cards_in(response(CROWDED, [KEY, OTHER_KEY]), [key])
    assert card.node.urls[:10] == CROWDED.node.urls[:10]


def test_a_forged_foreign_or_withdrawn_txt_record_names_no_node():
    for packet in (response(keys=[FORGED_KEY]), response(keys=[OTHER_KEY]), response(ttl=0)):
        assert records.cards_in(packet, [KEY]) == []


class OpenKey:
    """As without a secret, so that garbage gets past the signature."""

    name = KEY.name

    def verify(self, data, signature):
        return True


def test_garbage_is_never_an_error_and_never_another_card():
    rng, parsed = random.Random(1), 0
    for _ in range(2000):
        data = damaged(rng, encode(rng.choice(list(Kind)), KEY, NONCE, CARD))
        packet = damaged(rng, response())
        assert card_in(data) in (None, CARD)
        assert records.cards_in(packet, [KEY]) in ([], [CARD])
        parsed += bool(card_in(data, [OpenKey()])) + len(records.cards_in(packet, [OpenKey()]))
    assert parsed > 200
