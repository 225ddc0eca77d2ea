"""As much of SQL Server's protocol, TDS 7.4, as the real driver needs in order to send values and read answers."""

import io
import struct
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

COLLATION = bytes.fromhex("0904d00034")
DONE, DONE_PROC, DONE_IN_PROC = 0xFD, 0xFE, 0xFF
MORE, FAILED, COUNTED, CANCELLED = 0x01, 0x02, 0x10, 0x20
_MAX = 0xFFFF


@dataclass
class Rows:
    """`columns` has each column's type by name, or is a list of such pairs. `then` is an error that cuts them off."""

    columns: object
    rows: object
    then: object = None


@dataclass
class Count:
    rows: int


@dataclass
class Message:
    number: int
    text: str
    severity: int = 16


def printed(text, number=0):
    return Message(number, text, severity=0)


def sized(data, width=1):
    return len(data).to_bytes(width, "little") + data


def counted(text, width=1):
    data = text.encode("utf-16-le")
    return (len(data) // 2).to_bytes(width, "little") + data


def done(token, status=0, command=0, rows=0):
    return struct.pack("<BHHQ", token, status, command, rows)


def change(kind, new=b"\0", old=b"\0"):
    return b"\xe3" + sized(bytes([kind]) + new + old, 2)


def message(each):
    body = struct.pack("<IBB", each.number, 1, each.severity) + counted(each.text, 2) + b"\0\0" + bytes(4)
    return (b"\xaa" if each.severity > 10 else b"\xab") + sized(body, 2)


def tokens(answers, end):
    for each in answers:
        if isinstance(each, bytes):
            yield each
        elif isinstance(each, Count):
            yield done(end, MORE | COUNTED, 0xC5, each.rows)
        elif isinstance(each, Message):
            yield message(each) + done(end, MORE | FAILED * (each.severity > 10), 0xF7)
        else:
            columns = list(each.columns.items()) if isinstance(each.columns, dict) else each.columns
            types = [_column_type(declared) for _, declared in columns]
            yield b"\x81" + struct.pack("<H", len(columns))
            for (name, _), (info, _) in zip(columns, types, strict=True):
                yield bytes(4) + b"\x01\0" + info + counted(name)
            for row in each.rows:
                yield b"\xd1" + b"".join(write(value) for (_, write), value in zip(types, row, strict=True))
            yield message(each.then) + done(end, MORE | FAILED, 0xC1) if each.then else done(end, MORE, 0xC1)


def _column_type(declared):
    """How a result announces a column of this type, and how it writes a value."""
    name, _, size = declared.rstrip(")").partition("(")
    if name in ("nvarchar", "varbinary"):
        length = _MAX if size == "max" else int(size) * (1 + (name == "nvarchar"))
        info = b"\xe7%b%b" % (struct.pack("<H", length), COLLATION)

        def write(value):
            data = value.encode("utf-16-le") if isinstance(value, str) else value
            if length != _MAX:
                return b"\xff\xff" if data is None else sized(data, 2)
            return (
                b"\xff" * 8 if data is None else struct.pack("<Q", len(data)) + sized(data, 4) * bool(data) + bytes(4)
            )

        return info if name == "nvarchar" else b"\xa5" + info[1:3], write
    precision, scale = map(int, size.split(",")) if name == "decimal" else (0, 0)
    info, pack = {
        "bigint": (b"\x26\x08", struct.Struct("<q").pack),
        "bit": (b"\x68\x01", struct.Struct("?").pack),
        "float": (b"\x6d\x08", struct.Struct("<d").pack),
        "real": (b"\x6d\x04", struct.Struct("<f").pack),
        "uniqueidentifier": (b"\x24\x10", lambda value: value.bytes_le),
        "decimal": (bytes([0x6A, 17, precision, scale]), _digits),
        "date": (b"\x28", _day),
        "time": (b"\x29\x07", _clock),
        "datetime2": (b"\x2a\x07", lambda value: _clock(value) + _day(value)),
        "datetimeoffset": (b"\x2b\x07", _instant),
    }[name]
    return info, lambda value: sized(b"" if value is None else pack(value))


def _digits(value):
    return bytes([value >= 0]) + int("".join(map(str, value.as_tuple().digits))).to_bytes(16, "little")


def _day(value):
    return (value.toordinal() - 1).to_bytes(3, "little")


def _clock(value):
    """With a seventh digit, which Python has no room for."""
    seconds = (value.hour * 60 + value.minute) * 60 + value.second
    return (seconds * 10**7 + value.microsecond * 10 + 9).to_bytes(5, "little")


def _instant(value):
    utc = value.astimezone(UTC)
    return _clock(utc) + _day(utc) + struct.pack("<h", value.utcoffset() // timedelta(minutes=1))


def login(data):
    def field(number):
        start, length = struct.unpack_from("<HH", data, 36 + 4 * number)
        return data[start : start + 2 * length]

    password = bytes((each ^ 0xA5) >> 4 | (each ^ 0xA5) << 4 & 0xF0 for each in field(2))
    found = {"user": field(1), "password": password, "program": field(3), "database": field(8)}
    return {name: value.decode("utf-16-le") for name, value in found.items()} | {"integrated": bool(data[25] & 0x80)}


class Request(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.seek(self.number(4))  # its headers

    def number(self, width):
        return int.from_bytes(self.read(width), "little")

    def text(self, characters=-1):
        return self.read(2 * characters).decode("utf-16-le")

    def calls(self):
        """Each procedure's number or name, with its arguments."""
        while length := self.number(2):
            procedure, arguments = self.number(2) if length == _MAX else self.text(length), []
            self.read(2)
            while (first := self.read(1)) not in (b"", b"\xff"):
                self.read(2 * first[0] + 1)
                arguments.append(self._value(self.number(1)))
            yield procedure, arguments

    def _value(self, kind):
        if kind in (0xE7, 0xA7, 0xA5, 0x63, 0x22):
            width = 2 if kind > 0x80 else 4
            is_max, encoding = self.number(width) == _MAX, {0xE7: "utf-16-le", 0x63: "utf-16-le", 0xA7: "cp1252"}
            self.read(5 * (kind in encoding))
            width = 8 if is_max else width
            if (length := self.number(width)) == 256**width - 1:
                return None
            data = b"".join(iter(lambda: self.read(self.number(4)), b"")) if is_max else self.read(length)
            return data.decode(encoding[kind]) if kind in encoding else data
        info = self.read({0x28: 0, 0x6A: 3, 0x6C: 3}.get(kind, 1))
        if not (data := self.read(self.number(1))):
            return None
        if kind in (0x26, 0x68):
            return bool(data[0]) if kind == 0x68 else int.from_bytes(data, "little", signed=len(data) > 1)
        if kind == 0x6D:
            return struct.unpack("<d", data)[0]
        if kind in (0x6A, 0x6C):
            return Decimal(f"{'' if data[0] else '-'}{int.from_bytes(data[1:], 'little')}e-{info[2]}")
        if kind == 0x28:
            return date.fromordinal(int.from_bytes(data, "little") + 1)
        data, offset = (data[:-2], data[-2:]) if kind == 0x2B else (data, None)
        moment = datetime.combine(date.fromordinal(int.from_bytes(data[-3:], "little") + 1), time())
        moment += timedelta(microseconds=int.from_bytes(data[:-3], "little") * 10**6 // 10 ** info[0])
        if offset is None:
            return moment
        return moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(minutes=struct.unpack("<h", offset)[0])))
