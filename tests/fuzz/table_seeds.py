"""Seeds for the fuzz targets of Parquet, JSON lines and xlsx."""

import datetime as dt
import gzip
import io
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MOMENTS = [dt.datetime(2024, 1, 31, 8, 30, 1, 5000), None, dt.datetime(1960, 2, 29)] * 4
DECIMALS = [Decimal("1.25"), None, Decimal("-3000.5")] * 4
NUMBERS = [7] * 8 + [None, -1, 100, 3]
WORDS = ["ab", "abc", None, "é", "007", "2024-01-31"] * 2
BYTES = [uuid.UUID(int=i << 70).bytes for i in range(12)]
# A column, and the encodings that it may have beside the dictionary's.
COLUMNS = [
    (pa.array([True, None, False] * 4), ["RLE"]),
    (pa.array(NUMBERS, pa.int8()), ["DELTA_BINARY_PACKED"]),
    (pa.array(NUMBERS), ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]),
    (pa.array(range(2**63, 2**63 + 12), pa.uint64()), []),
    (pa.array(np.linspace(-1, 1, 12, dtype="f2")), []),
    (pa.array(NUMBERS, pa.float32()), ["BYTE_STREAM_SPLIT"]),
    (pa.array(NUMBERS, pa.float64()), []),
    (pa.array(WORDS), ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]),
    (pa.array(BYTES, pa.binary(16)), ["DELTA_BYTE_ARRAY"]),
    (pa.array(BYTES, pa.uuid()), []),
    (pa.array(DECIMALS, pa.decimal128(9, 2)), []),
    (pa.array(DECIMALS, pa.decimal256(60, 4)), []),
    (pa.array(MOMENTS, pa.timestamp("ns", "UTC")), []),
    (pa.array(MOMENTS).cast(pa.date32()), []),
    (pa.array(MOMENTS).cast(pa.time64("us")), []),
]


def parquet_file(columns, **options):
    pq.write_table(
        pa.table(columns),
        file := io.BytesIO(),
        store_schema=False,
        write_statistics=False,
        **options,
    )
    return file.getvalue()


def parquet():
    files = []
    for column, encodings in COLUMNS:
        files.append(parquet_file({"a": column}, compression="none", store_decimal_as_integer=True))
        for index, encoding in enumerate(["PLAIN", *encodings]):
            options = {"column_encoding": encoding, "data_page_version": ("1.0", "2.0")[index % 2]}
            files.append(
                parquet_file({"a": column}, compression="none", use_dictionary=False, **options)
            )
    pq.write_table(pa.table({"a": pa.array(NUMBERS, pa.duration("us"))}), file := io.BytesIO())
    files.append(file.getvalue())
    mixed = {"a": NUMBERS, "b": [{"c": [1]}] * 12, "d": WORDS, "e": MOMENTS}
    for index, codec in enumerate(["none", "snappy", "gzip", "brotli", "lz4", "zstd"]):
        options = {"row_group_size": 8, "data_page_version": ("1.0", "2.0")[index % 2]}
        files.append(
            parquet_file(mixed, compression=codec, use_deprecated_int96_timestamps=True, **options)
        )
    return files


def jsonl():
    text = (
        '{"a": 1.5, "b": "01/13/2024", "c": true, "e": [1]}\r\n\n'
        '{"A": "2", "c": null, "d": 12345678901234567890, "f": "\\u00e9", "g": NaN}\n'
    )
    return [text, "\ufeff" + text, gzip.compress(text.encode(), mtime=0), '{"a":1}\n{"a":"x"}']


def relationships(**targets):
    tags = (f'<Relationship Id="{k}" Type="/{k}" Target="{to}"/>' for k, to in targets.items())
    return f"<Relationships>{''.join(tags)}</Relationships>"


def xlsx():
    header = '<c r="A2" t="s"><v>0</v></c><c t="s"><v>1</v></c><c r="D2"><v>2024</v></c>'
    cells = [
        '<c s="1"><v>45000.5</v></c><c t="b"><v>1</v></c><c r="D3" s="2"><v>67</v></c>',
        '<c t="d"><v>2024-01-31</v></c><c t="e"><v>#N/A</v></c><c r="D4"><f>1</f><v>1E-3</v></c>',
        '<c t="inlineStr"><is><t>Total</t></is></c><c r="D5" t="str"><f/><v>_x000D_x</v></c>',
        '<c s="3"><v>0.25</v></c><c><f>A1</f></c><c r="Z9"><v>1</v></c>',
    ]
    title = '<row r="1"><c t="inlineStr"><is><t>Title</t></is></c></row>'
    others = [
        "<sst><si><t>a</t></si><si><r><t>b_x0041_</t></r><rPh><t>c</t></rPh></si></sst>",
        '<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/>'
        '<numFmt numFmtId="165" formatCode="[$-409]h:mm\\ &quot;d&quot;;@"/></numFmts><cellXfs>'
        '<xf/><xf numFmtId="14"/><xf numFmtId="164"/><xf numFmtId="165"/></cellXfs></styleSheet>',
        '<workbook><workbookPr date1904="0"/><sheet name="a" state="hidden" r:id="worksheet"/>'
        '<sheet name="b" r:id="worksheet"/></workbook>',
        relationships(
            worksheet="worksheets/sheet1.xml",
            sharedStrings="sharedStrings.xml",
            styles="styles.xml",
        ),
        relationships(officeDocument="/xl/workbook.xml"),
    ]
    sheets = [
        title * (count % 2) + "".join(f"<row>{row}</row>" for row in [header, *cells[:count]])
        for count in range(1, len(cells) + 1)
    ]
    return [
        "\0".join([f'<a><sheetData>{rows}</sheetData><mergeCell ref="A2:A3"/></a>', *others])
        for rows in sheets
    ]
