"""Small PDFs, written byte by byte."""

import io

import pypdf
from PIL import Image


def pdf_of(pages):
    """Each page is its lines, in Windows-1252."""
    font = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
    kids = b" ".join(b"%d 0 R" % (4 + 2 * at) for at in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d/MediaBox[0 0 595 842]>>" % (kids, len(pages)),
        font,
    ]
    for lines in pages:
        shown = b"".join(b"<%s> Tj T* " % line.encode("cp1252").hex().encode() for line in lines)
        content = b"BT /F 11 Tf 14 TL 50 800 Td %s ET" % shown
        page = b"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>"
        objects.append(page % (len(objects) + 2))
        objects.append(b"<</Length %d>>\nstream\n%s\nendstream" % (len(content), content))
    data, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, start=1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n"
    return data + table + end % (len(objects) + 1, len(data))


def scan():
    Image.new("RGB", (20, 30), "white").save(out := io.BytesIO(), "PDF")
    return out.getvalue()


def encrypted(data, password):
    """With a blank password, anyone can open it."""
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(data))
    writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(out := io.BytesIO())
    return out.getvalue()
