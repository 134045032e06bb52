"""Small, real images and documents."""

import base64
import io
import json
import random
import struct
import zlib

import pypdf


def png(side=16, seed=0):
    """A square of noise, which does not compress: about 3 × side² bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pdf(pages=1):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    writer.write(file)
    return file.getvalue()


def times_in(value, data):
    """How often a JSON value holds these bytes, in either alphabet of base64."""
    text = json.dumps(value)
    return max(text.count(encode(data).decode()) for encode in (base64.b64encode, base64.urlsafe_b64encode))
