"""Makes zip archives, sound and otherwise."""

import io
import struct
import warnings
import zipfile

CENTRAL_FIELDS = {"flags": (8, "<H"), "method": (10, "<H"), "crc": (16, "<I"), "size": (24, "<I")}


def zip_of(entries, method=zipfile.ZIP_DEFLATED, zip64=False):
    """`entries` maps names to contents, or lists pairs of a name or a ZipInfo and contents."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of duplicate names
        for name, contents in entries.items() if isinstance(entries, dict) else entries:
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(contents)
    return file.getvalue()


def declaring(archive, **fields):
    """Changes what the central directory says about the last entry."""
    changed = bytearray(archive)
    for field, value in fields.items():
        offset, layout = CENTRAL_FIELDS[field]
        struct.pack_into(layout, changed, archive.rindex(b"PK\1\2") + offset, value)
    return bytes(changed)


def uploaded_files(daemon, name):
    with zipfile.ZipFile(io.BytesIO(daemon.get(f"/v1/uploads/{name}").body)) as archive:
        return {each: archive.read(each) for each in archive.namelist()}
