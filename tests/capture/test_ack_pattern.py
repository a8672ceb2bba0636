"""Acks that a program prints."""

from testbed.capture.ack_pattern import PrintedAcks


def test_a_printed_ack_waits_for_the_end_of_its_line():
    printed = PrintedAcks(r"saved (?P<key>\S+)")
    assert list(printed.feed(b"noise\r\nsaved k1")) == []
    assert [(mark.key, mark.any_value) for mark in printed.feed(b"0\r\n")] == [("k10", True)]
