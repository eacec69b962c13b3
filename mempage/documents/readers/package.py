"""The zip of XML parts that Office, OpenDocument and EPUB files are, within limits."""

import io
import posixpath
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree

from mempage.documents.files import MEGABYTE
from mempage.errors import InputError

MAX_UNPACKED = 500 * MEGABYTE
MAX_XML = 100 * MEGABYTE
MAX_TAGS = 5_000_000
_OLE = b"\xd0\xcf\x11\xe0"
_MARKUP = (".xml", ".rels", ".html", ".xhtml", ".htm", ".opf")

Node = Any
"""An element of lxml."""


def check_tags(markup: bytes) -> None:
    if markup.count(b"<") > MAX_TAGS:
        raise InputError(f"It is too large: it has over {MAX_TAGS:,} tags in one part. Split it.")


class Package:
    def __init__(self, data: bytes) -> None:
        if data.startswith(_OLE):
            raise InputError("It is encrypted, or in an old Office format. Save it anew, without a password.")
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        members = self._zip.infolist()
        self._members = {member.filename.replace("\\", "/").lower(): member for member in members}
        size = sum(member.file_size for member in members)
        if size > MAX_UNPACKED or sum(m.file_size for m in members if m.filename.lower().endswith(_MARKUP)) > MAX_XML:
            raise InputError(
                f"It is too large: it unpacks to {size // MEGABYTE:,} MB, and the limit is "
                f"{MAX_UNPACKED // MEGABYTE} MB, of which {MAX_XML // MEGABYTE} MB may be XML."
            )
        # zipfile unpacks the other methods without a bound.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError("It is broken: it is packed in a way that its format does not allow.")

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def has_pictures(self) -> bool:
        return any(
            name.endswith((".png", ".jpg", ".jpeg", ".tif", ".tiff"))
            for name in self._members
            if "thumbnail" not in name
        )

    def read(self, name: str) -> bytes:
        if name not in self:
            raise InputError(f"It is broken: its part {name} is missing.")
        with self._zip.open(member := self._members[name.lower()]) as file:
            return file.read(min(member.file_size, MAX_XML))

    def xml(self, name: str) -> Node:
        """Tags and attributes lose their namespaces, which alone differ between Strict and Transitional files."""
        check_tags(data := self.read(name))
        root = _parsed(data)
        for node in root.iter(etree.Element):
            node.tag = node.tag.rpartition("}")[2]
            for key in node.keys():  # noqa: SIM118
                if key[0] == "{":
                    node.set(("r-" if key.endswith("relationships}id") else "") + key.rpartition("}")[2], node.get(key))
        return root

    def check_xml(self) -> None:
        """Before a library parses it, with no limits of its own."""
        for name in self._members:
            if name.endswith((".xml", ".rels")) and (data := self.read(name)):
                # A worksheet is read as a stream.
                if "sheet" not in name:
                    check_tags(data)
                _parsed(data, _Discard())

    def links(self, name: str) -> dict[str, tuple[str, str]]:
        """By id, the kind and the name of each part that an Office part refers to."""
        folder, file = posixpath.split(name)
        if (listing := posixpath.join(folder, "_rels", f"{file}.rels")) not in self:
            return {}
        return {
            link.get("Id"): (link.get("Type").rpartition("/")[2], beside(name, link.get("Target")))
            for link in self.xml(listing)
            if link.get("TargetMode") != "External"
        }

    def main_part(self) -> str:
        if not (name := dict(self.links("").values()).get("officeDocument")):
            raise InputError("It is broken: it is a zip, but no Office document.")
        return name


def beside(name: str, reference: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(reference))).lstrip("/")


class _Discard:
    def close(self) -> None:
        pass


def _parsed(data: bytes, target: _Discard | None = None) -> Node:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, target=target)
    try:
        return etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        if "depth" in str(error):
            raise InputError("It is nested too deeply: the limit for XML is 256 levels.") from None
        raise
