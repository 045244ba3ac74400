import itertools

import numpy as np
import pytest

from kernpress.model.coding import numbers
from kernpress.model.coding.bits import BitReader, Bits, BitWriter
from kernpress.model.coding.precision import shorten_step, truncate
from kernpress.model.coding.reals import read_reals, write_reals


def encode_bits(write, *values):
    writer = BitWriter()
    write(writer, *values)
    return writer.finish()


def count_golomb_bits(values, order):
    folded = [2 * v if v >= 0 else -2 * v - 1 for v in map(int, values)]
    return sum(2 * (u + 2**order).bit_length() - order - 1 for u in folded)


def test_codes_match_known_bit_strings():
    assert str(encode_bits(BitWriter.write, [5, 0, 1], [4, 0, 2])) == "010101"
    assert str(encode_bits(BitWriter.write_unary, [2, 0, 1])) == "001101"
    counts = [str(encode_bits(numbers.write_count, count)) for count in range(4)]
    assert counts == ["1", "010", "011", "00100"]
    assert Bits.parse("100000001") == Bits(b"\x80\x80", 9)


@pytest.mark.parametrize("size", [0, 1, 300])
@pytest.mark.parametrize("bits", [0, 3, 20, 62])
def test_integers_round_trip_in_the_shortest_code(size, bits):
    values = np.random.default_rng(bits).integers(1 - 2**bits, 2**bits, size)
    values[:2] = [2**bits - 1, 1 - 2**bits][:size]
    code = encode_bits(numbers.write_integers, values)
    reader = BitReader(Bits.parse(str(code)))
    np.testing.assert_array_equal(numbers.read_integers(reader, size), values)
    reader.finish()
    assert len(code) == 6 + min(count_golomb_bits(values, order) for order in range(64))


def test_a_message_of_mixed_fields_round_trips():
    steps = [1.0, 0.1, 48.0, 5e-324, np.finfo(float).max]
    writer = BitWriter()
    write_reals(writer, np.array(steps))
    writer.write(2**64 - 1, 64)
    numbers.write_count(writer, 12345)
    reader = BitReader(writer.finish())
    assert read_reals(reader, len(steps)).tolist() == steps
    assert reader.read(64).tolist() == [2**64 - 1]
    assert numbers.read_count(reader) == 12345
    reader.finish()


def test_codes_are_prefix_free():
    pairs = itertools.product(range(-20, 21), repeat=2)
    for codes in (
        [encode_bits(numbers.write_integers, pair) for pair in pairs],
        [encode_bits(write_reals, np.array([k / 16])) for k in range(1, 200)],
    ):
        for first, second in itertools.pairwise(sorted(map(str, codes))):
            assert not second.startswith(first)


def test_corrupt_messages_are_rejected():
    code = str(encode_bits(numbers.write_integers, [3, -70, 1000]))
    for length in range(len(code)):
        with pytest.raises(ValueError, match="end before"):
            numbers.read_integers(BitReader(Bits.parse(code[:length])), 3)
    with pytest.raises(ValueError, match="end before"):
        numbers.read_integers(BitReader(Bits.parse(code)), 10**15)
    with pytest.raises(ValueError, match="over 64 bits"):
        numbers.read_count(BitReader(Bits.parse("0" * 64 + "1" * 65)))
    huge = "".join(str(encode_bits(numbers.write_integers, [value])) for value in (1, 1024))
    with pytest.raises(ValueError, match="beyond float64"):
        read_reals(BitReader(Bits.parse(huge)), 1)
    with pytest.raises(ValueError, match="1 more"):
        BitReader(Bits.parse("0")).finish()
    with pytest.raises(ValueError, match="length must fit"):
        Bits(b"a", 9)


@pytest.mark.parametrize(
    "call",
    [
        (BitWriter.write, 4, 2),
        (BitWriter.write, 4, 65),
        (numbers.write_count, -1),
        (numbers.write_integers, [2**62]),
        (numbers.write_integers, [0.5]),
        (write_reals, np.array([np.inf])),
    ],
)
def test_unencodable_values_are_rejected(call):
    with pytest.raises(ValueError, match="must"):
        encode_bits(*call)


def test_values_and_steps_are_rounded_towards_zero():
    assert truncate(np.array([0.99, -0.99, 0.2, -0.25]), 0.25).tolist() == [3, -3, 0, -1]
    assert shorten_step(0.1) == 6 / 64
    for value in (1e30, np.nan):
        with pytest.raises(OverflowError):
            truncate(np.array([value]), 1.0)
