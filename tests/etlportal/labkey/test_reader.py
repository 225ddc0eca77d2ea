import codecs

import pytest

from etlportal.labkey.reader import MAX_BYTES, read_etl
from projects.problems import InvalidDefinition

DECLARATION = '<?xml version="1.0" encoding="{}"?>\n'
BODY = '<etl xmlns="http://labkey.org/etl/xml">\n<name>Teža</name>\n<transform id="a"/>\n</etl>'
XML = DECLARATION.format("UTF-8") + BODY


@pytest.mark.parametrize(
    "xml",
    [
        XML.encode(),
        XML.encode("utf-8-sig"),
        XML.encode("utf-16"),
        codecs.BOM_UTF16_BE + XML.encode("utf-16-be"),
        (DECLARATION.format("windows-1250") + BODY).encode("cp1250"),
        XML.replace("\n", "\r\n").encode(),
        XML.replace(' xmlns="http://labkey.org/etl/xml"', "").encode(),
        '\n<l:etl xmlns:l="x">\n<l:Name><![CDATA[Teža]]></l:Name>\n<l:transform ID="a"/></l:etl>'.encode(),
        '...\n\n<name>Teža</name>\n<transform id="a"/>\n...'.encode("utf-16"),
    ],
)
def test_every_spelling_of_a_file_gives_the_same(xml):
    etl = read_etl(xml)
    step = etl.one("transform")
    assert (etl.text_of("name"), step.get("id"), step.place, list(etl.notes())) == ("Teža", "a", (4, 1), [])


@pytest.mark.parametrize(
    ("xml", "line", "words"),
    [
        ('\n<!DOCTYPE etl [<!ENTITY a "aa">]><etl>&a;</etl>', 2, "A DOCTYPE is not allowed"),
        ('<!DOCTYPE etl SYSTEM "etl.dtd"><etl/>', 1, "A DOCTYPE is not allowed"),
        ('...\n<!DOCTYPE etl [<!ENTITY a "aa">]><transform>&a;</transform>', 2, "not valid XML"),
        ("<etl>\n&a;</etl>", 2, "undefined entity"),
        ('...\n<transform id="&a;"/>', 2, "undefined entity"),
        ("...\n<transform>&a;</transform>", 2, "undefined entity"),
        ("<etl>\n<name>\n</etl>", 3, "mismatched tag, inside the <name> of line 2"),
        ("<etl>\n<transforms>", 2, "inside the <transforms> of line 2"),
        ('...\n<transform id="a">\n...', 3, "inside the <transform> of line 2"),
        ("<etl>\n<name>A & B</name></etl>", 2, "write & as &amp;"),
        ("<etl>\n<name>ž</name></etl>".encode("cp1250"), 2, "save as UTF-8"),
        (DECLARATION.format("no-such") + "<etl/>", 1, "The declared encoding cannot be read"),
        (DECLARATION.format("shift_jis") + "<etl/>", 1, "The declared encoding cannot be read"),
        ("<etl/>\n<etl/>", 1, "expected one <etl>"),
        ("<etl><transform/></etl>\n<transform/>", 1, "expected one <etl>"),
        ("\n<query/>", 2, "not a LabKey ETL"),
        ("", 1, "not a LabKey ETL"),
        ("<etl>" + "\n<a>" * 30, 21, "more than 20 levels"),
        ("<etl>" + "\n<a/>" * 3000, 2001, "2,000 elements"),
        (" " * MAX_BYTES + "<etl/>", 1, "larger than 256 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_refused_with_its_line(xml, line, words):
    with pytest.raises(InvalidDefinition) as refusal:
        read_etl(xml.encode() if isinstance(xml, str) else xml)
    [problem] = refusal.value.problems
    assert (problem.position[0], words in problem.message) == (line, True), problem
